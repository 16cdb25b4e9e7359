import shutil

import numpy as np
import pytest
from helpers import GRID, write_tif
from rasterio import Affine

import newfound
from newfound.datasets.dataset import Dataset
from newfound.datasets.inputs import gather

CLASSES = "[classes]\nground = 2\n"


def dataset(folder, text, *files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "d.toml").write_text(text, encoding="utf-8")
    return Dataset.open(folder / "d.toml")


def pairs(found, folder):
    return {
        source.name: [own.path.relative_to(folder).as_posix() for own in source.labels]
        for source in found.split("train")
    }


def test_classes_take_codes_colours_texts_and_lists(tmp_path):
    found = dataset(
        tmp_path,
        '\ufeff[classes]\na = "#aabbcc"\nb = ["1", 40, 300]\nc = ["Forest", "wood"]\n[[test]]\nfiles = "a.laz"',
        "a.laz",
    )
    assert [(c.code, c.codes, c.colours, c.texts) for c in found.classes] == [
        (2, (), ("#AABBCC",), ()),
        (1, (1, 40, 300), (), ()),
        (3, (), (), ("Forest", "wood")),
    ]


def test_files_pair_by_name_and_matched_folders_in_any_case(tmp_path):
    files = "T 1/img/a.JPG", "T 1/img/b.jpg", "T 2/img/a.jpg", "T 1/gt/B.png", "T 1/gt/a.png", "T 2/gt/a.png"
    found = dataset(tmp_path, CLASSES + "[train]\nfiles = 'T ?\\img\\*.jpg'\nlabels = 'T ?/gt/*.png'", *files)
    assert pairs(found, tmp_path) == {
        "T 1/img/a.JPG": [files[4]],
        "T 1/img/b.jpg": [files[3]],
        "T 2/img/a.jpg": [files[5]],
    }


def test_files_pair_by_what_their_wildcards_matched(tmp_path):
    found = dataset(
        tmp_path,
        CLASSES + '[[train]]\nfiles = "*.tif"\nlabels = "*_mask.tif"',
        "1.tif",
        "10.tif",
        "1_mask.tif",
        "10_mask.tif",
    )
    assert pairs(found, tmp_path) == {"1.tif": ["1_mask.tif"], "10.tif": ["10_mask.tif"]}


def test_files_pair_by_georeference_and_never_by_order(tmp_path):
    for name, place in (("img/a", 0), ("img/b", 1), ("gt/p", 1), ("gt/q", 0)):
        write_tif(
            tmp_path / f"{name}.tif", np.ones((1, 8, 8), np.uint8), transform=GRID @ Affine.translation(8 * place, 0)
        )
    text = CLASSES + '[[train]]\nfiles = "img"\nlabels = "gt/*.tif"'
    assert pairs(dataset(tmp_path, text), tmp_path) == {"a.tif": ["gt/q.tif"], "b.tif": ["gt/p.tif"]}
    (tmp_path / "gt" / "p.tif").unlink()
    with pytest.raises(newfound.NewfoundError, match=r"b\.tif: no label file"):
        dataset(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[trian]]\nfiles = "a.laz"', "did you mean 'train'"),
        ('[[train]]\nfile = "a.laz"', "did you mean 'files'"),
        ('[[train]]\nfiles = "b*.laz"', r"'b\*.laz' matches no data file"),
        ('[[train]]\nfiles = "a.laz"\n[[val]]\nfiles = "*.laz"', "in both"),
        ("[[train]]\nfiles = 3", "train.files"),
        ("[[train]]\n", "either `files` or `bands`"),
        ("[classes]\na = 254", "reserved"),
        ("[classes]\na = 2\nb = [3, 2]", "both list 2"),
        ('[classes]\na = "#12"', "#RRGGBB"),
        ("[classes]\na = 2\nexhaustive = true", "move it to the top"),
        ("[classes\n", "line 1"),
        ("", "lists no files"),
    ],
)
def test_a_mistake_in_the_dataset_file_is_named(tmp_path, text, cause):
    with pytest.raises(newfound.NewfoundError, match=rf"d\.toml: .*{cause}"):
        dataset(tmp_path, text, "a.laz")


def test_a_folder_of_las_files_is_a_dataset_with_asprs_names(lidar, tmp_path):
    shutil.copy(lidar / "test.laz", tmp_path)
    assert newfound.info(tmp_path)["classes"] == {"ground": 2, "high_vegetation": 5, "building": 6, "class_64": 64}


def test_inputs_keep_their_relative_folders_and_outputs_are_not_inputs(tmp_path):
    dataset(
        tmp_path, '[[test]]\nfiles = "in"', "in/é 1/a.laz", "in/2/a.LAZ", "in/README.txt", "in/._a.laz", "in/out/a.laz"
    )
    found = gather([tmp_path / "in", tmp_path / "in/2/a.LAZ"], "points", tmp_path / "in/out")
    assert [source.name for source in found] == ["2/a.LAZ", "é 1/a.laz"]
