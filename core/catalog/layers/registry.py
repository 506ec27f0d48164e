"""The STAC layers that a recipe can name, and the facts that their items leave out."""

from dataclasses import dataclass, field

from ...grid import Bounds


@dataclass(frozen=True, kw_only=True)
class StacLayer:
    """A collection of Planetary Computer whose items are tiles."""

    title: str
    asset: str  # the key of the raster in each item
    credit: str  # the attribution and licence; {year} is replaced
    bands: tuple[str, ...] = ("land_cover",)
    dtype: str = "uint8"
    nodata: int | None = 0
    # The `type` of a labels block that can read it. None if it is only imagery.
    label_type: str | None = "raster"
    unknown_values: tuple[int, ...] = ()  # classes that say nothing about the ground
    required_properties: dict[str, str] = field(default_factory=dict)  # other items are skipped

    years: range = range(0)  # those known to exist; the catalogue may have more. Empty if undated
    year_property: str | None = None  # by default, an item's year is the one in which it starts
    max_year_gap: int = 1  # how far an automatic year may be from the imagery's
    has_comparable_years: bool = True  # whether a difference between two years is a change

    is_elevation: bool = False  # in degrees, with no tiles at sea, where the height is 0
    withheld: Bounds | None = None  # the lon/lat box in which a missing tile is not sea

    @property
    def has_classes(self) -> bool:
        return self.label_type == "raster"


# By the collection's ID.
STAC_LAYERS = {
    "naip": StacLayer(
        title="NAIP aerial imagery",
        asset="image",
        credit="NAIP {year}, USDA Farm Service Agency (public domain)",
        bands=("red", "green", "blue", "nir"),
        label_type=None,
        years=range(2010, 2024),
        year_property="naip:year",
    ),
    "esa-worldcover": StacLayer(
        title="ESA WorldCover",
        asset="map",
        credit="© ESA WorldCover project {year} / Contains modified Copernicus Sentinel data "
        "({year}) processed by ESA WorldCover consortium (CC BY 4.0)",
        years=range(2020, 2022),
        has_comparable_years=False,  # each was made with another algorithm
    ),
    "io-lulc-annual-v02": StacLayer(
        title="Impact Observatory land cover",
        asset="data",
        credit="10 m Annual Land Use Land Cover {year}, by Impact Observatory, Microsoft and Esri "
        "(CC BY 4.0)",
        unknown_values=(10,),  # clouds
        years=range(2017, 2024),
    ),
    "usda-cdl": StacLayer(
        title="USDA Cropland Data Layer",
        asset="cropland",
        credit="Cropland Data Layer {year}, USDA National Agricultural Statistics Service "
        "(public domain)",
        unknown_values=(81,),  # clouds
        required_properties={"usda_cdl:type": "cropland"},
        years=range(2008, 2022),
        max_year_gap=0,  # crops rotate
    ),
    "cop-dem-glo-30": StacLayer(
        title="Copernicus DEM",
        asset="data",
        credit="Produced using Copernicus WorldDEM-30 © DLR e.V. 2010-2014 and © Airbus Defence "
        "and Space GmbH 2014-2018 provided under COPERNICUS by the European Union and ESA; all "
        "rights reserved (Copernicus DEM licence)",
        bands=("elevation",),
        dtype="float32",
        nodata=None,
        label_type="continuous",
        is_elevation=True,
        withheld=(42.9, 36, 55, 48),  # Armenia, Azerbaijan and the Caspian Sea, which lies lower
    ),
}


def label_layers(*label_types: str) -> dict[str, StacLayer]:
    """Return the layers that can be labels of one of these types."""
    return {name: layer for name, layer in STAC_LAYERS.items() if layer.label_type in label_types}
