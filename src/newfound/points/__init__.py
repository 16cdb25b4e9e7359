"""Point clouds: formats, tiling, the voxel pyramid, augmentation and backbones."""
