"""The example that ends each algorithm's help. The tests run every one."""

from ...core.tasks.registry import TASKS

DATASET = "DATASET=dataset"
SUMMER = "PROVIDER=aws_earth_search AOI=area.gpkg START=2023-06-01 END=2023-08-31 MAX_CLOUD=20"

EXAMPLES = {
    **{name: task.example for name, task in TASKS.items()},
    "generate": "RECIPE=dataset/recipe.yaml IF_EXISTS=update",
    "loaddataset": DATASET,
    "split": f"{DATASET} TEST_RATIO=0.3 SEED=7",
    "review": f"{DATASET} REJECT=patch_0000003 MOVE=patch_0000005 TO=test",
    "stats": f"{DATASET} SPLIT=all",
    "card": f"{DATASET} FORCE=true",
    "verify": f"{DATASET} DEEP=true",
    "audit": f"{DATASET} OUTPUT=findings.gpkg REPORT=audit.html",
    "export": f"{DATASET} FORMAT=webdataset OUTPUT=shards",
    "merge": "DATASETS=dataset OUTPUT=collection",
    "searchscenes": f"{SUMMER} OUTPUT=found.gpkg",
    "fetchscenes": f"{SUMMER} BANDS=red,green,blue OUTPUT=summer",
    "loadscenes": "ARCHIVE=scenes",
    "osmlabels": "AOI=town.gpkg KINDS=buildings OUTPUT=osm.gpkg",
}


def example_command(key: str) -> str:
    return f"qgis_process run patchmill:{key} -- {EXAMPLES[key]}"
