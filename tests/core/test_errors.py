"""No message repeats the password of a database."""

import pytest

from patchmill import core
from patchmill.core.errors import mask_passwords
from support.running import make, patchmill, write_recipe

CONNECTIONS = [
    "PG:dbname=gis user=ann password=hunter2",
    "PG:dbname='gis' PASSWORD = 'a hunter2/\\' hunter2' table=roofs",
    "postgresql://ann:hunter2@localhost/gis",
    "dbname='gis' user='ann' password='x/hunter2' table=\"public\".\"roofs\" (geom)",
    "MSSQL:server=.;UID=ann;PWD={a hunter2};tables=roofs",
    "MySQL:gis,user=ann,password=hunter2",
    "OCI:ann/hunter2@gis",
]


@pytest.mark.parametrize("connection", CONNECTIONS)
def test_password_anywhere_in_recipe_is_masked(here, connection):
    assert "hunter2" not in mask_passwords(f"Cannot open {connection}.")
    for keys in (
        {"labels": {"path": connection}},
        {"labels": connection},
        {"labels": [connection]},
        {"labels": {"path": "buildings.geojson", "annotated_area": connection}},
        {"labels": {"type": "raster", "path": connection}},
        {"region": {"path": connection}},
        {"imagery": connection},
    ):
        with pytest.raises(core.PatchmillError) as caught:
            make(here, **{"imagery": "rgb.tif"} | keys)
        assert "unter2" not in str(caught.value), keys
    assert not (here / "out").exists()


def test_command_masks_password_even_in_invalid_yaml(here):
    recipe = write_recipe(here, {"imagery": "rgb.tif", "labels": {"path": CONNECTIONS[0]}})
    printed = patchmill("generate", recipe, code=1)
    assert "Export the table" in " ".join(printed.split())
    recipe.write_text(f"labels:\n  path: {CONNECTIONS[0]} a: b\n")
    assert "unter2" not in printed + patchmill("generate", recipe, code=1)


@pytest.mark.parametrize(
    "text", ["C:/data/a@b.gpkg", "https://host:8080/a@2x.png", "In a password, write / as %2F."]
)
def test_text_without_password_is_unchanged(text):
    assert mask_passwords(text) == text
