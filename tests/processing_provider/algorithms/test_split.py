"""The split algorithm keeps the settings that it is not given."""

from support.running import make, qgis_process, read_json


def test_a_new_seed_keeps_the_other_settings_unless_they_are_reset(here):
    settings = {
        "strategy": "spatial",
        "test_ratio": 0.4,
        "gap": 3,
        "folds": 2,
        "labeled_ratios": [],
    }
    folder = make(here, imagery="rgb.tif", split=settings).folder
    before = read_json(folder / "splits/split.json")
    qgis_process(here, "split", DATASET=folder, SEED=7)
    after = read_json(folder / "splits/split.json")
    assert after["settings"] == before["settings"] | {"seed": 7}
    assert after["patchmill"] == before["patchmill"]

    qgis_process(here, "split", DATASET=folder, RESET=True)
    after = read_json(folder / "splits/split.json")
    assert (after["strategy_used"], after["settings"]["test_ratio"]) == ("balanced", 0.2)
    assert "folds" not in after["patchmill"]


def test_empty_text_clears_a_list_setting(algorithm, here):
    folder = make(here, imagery="rgb.tif", split={"labeled_ratios": [0.5]}).folder
    algorithm("split", DATASET=str(folder), LABELED_RATIOS="")
    assert read_json(folder / "splits/split.json")["settings"]["labeled_ratios"] == []
