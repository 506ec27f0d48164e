"""The question of where the labels are complete."""

from support.inputs import box, write_vectors


def is_offered(analyst):
    analyst.settle()
    return not analyst.build.completeness.answer_buttons["features"].isHidden()


def test_samples_are_offered_only_for_several_classes(ready):
    ready.set(ready.build.form, field="kind")
    assert is_offered(ready)
    ready.answer("features")

    ready.set(ready.build.form, field=None)
    assert not is_offered(ready)
    assert ready.build.completeness.is_unanswered


def test_class_field_with_one_value_is_one_class(ready, here):
    path = write_vectors(here / "ponds.gpkg", [box(5, 5, 25, 25)], kind=["pond"])
    (ponds,) = ready.add(path)
    ready.set(ready.build.form, labels=ponds.id())
    ready.set(ready.build.form, field="kind")
    assert not is_offered(ready)
