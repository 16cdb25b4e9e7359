"""OpenIPCS (Oliveira et al., 2021): the L1 residual left by the predicted class's incremental PCA."""

from typing import Any

from torch import Tensor

from newfound.detectors.openpcs import OpenPcs


class OpenIpcs(OpenPcs):
    def analysis(self, components: int) -> Any:
        from sklearn.decomposition import IncrementalPCA

        return IncrementalPCA(components)

    def strangeness(self, along: Tensor, residual: Tensor, variances: Tensor) -> Tensor:
        return residual.abs().sum(1)
