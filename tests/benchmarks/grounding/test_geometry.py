from pathlib import Path

import pytest

from pytest_agentbench.benchmarks.grounding import GroundingTask
from pytest_agentbench.benchmarks.grounding.scoring import ImageFile, Target
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.profiles.schema import Resize, smart_resize


def test_a_box_includes_its_border():
    target = Target("bbox", (10, 20, 1.5, 5))
    assert [target.contains(p) for p in [(10, 20), (11.5, 25), (11.51, 25), (10, 19.99)]] == [True, True, False, False]


def task_with(target):
    return GroundingTask(id="a", instruction="", screenshot=ImageFile(Path("a.png"), (1920, 1080)), target=target)


def test_a_box_may_be_given_by_its_corners_and_may_cross_the_border_a_little():
    assert task_with(Target.from_corners(1900, -1, 1921, 19)).target == Target("bbox", (1900, -1, 21, 20))


@pytest.mark.parametrize(
    ("target", "phrase"),
    [
        (Target("bbox", (1500, 300, 1520, 320)), "runs 1,100 px off its 1920x1080 image.*Target.from_corners"),
        (Target.box(10, 600, 50, 620), "runs 140 px off"),
        (Target.box(-100, 10, 150, 20), "runs 100 px off"),
        (Target("polygon", (0, 0, 3840, 0, 10, 10)), "runs 1,920 px off"),
        (Target.from_corners(1500, 300, 20, 20), "negative size, -1480x-280"),
        (Target.box(0.5, 0.5, 0.1, 0.1), "fractions"),
        (Target("box", (1, 2, 3, 4)), "unknown kind 'box'"),
        (Target("bbox", ((1, 2), (3, 4))), "needs 4 numbers"),
        (Target.box(1, 2, 3, float("nan")), "needs 4 numbers"),
    ],
)
def test_a_target_that_does_not_fit_its_image_is_refused(target, phrase):
    with pytest.raises(SetupError, match=f"The target of 'a' .*{phrase}"):
        task_with(target)


def test_a_polygon_includes_its_left_and_top_borders():
    square = Target("polygon", (0, 0, 10, 0, 10, 10, 0, 10))
    assert [square.contains(p) for p in [(0, 5), (5, 0), (10, 5), (5, 10)]] == [True, True, False, False]


def test_a_polygon_is_not_its_bounding_box():
    u_shape = Target("polygon", (0, 0, 2, 0, 2, 8, 8, 8, 8, 0, 10, 0, 10, 10, 0, 10))
    assert not u_shape.contains((5, 5))
    assert u_shape.contains(u_shape.inner_point())


def test_a_refusal_needs_two_negative_values_and_hits_nothing_else():
    assert [Target("refusal").contains(p) for p in [(-1, -1), (-1, 0), (0, 0)]] == [True, False, False]
    assert not Target("bbox", (-2, -2, 10, 10)).contains((-1, -1))


@pytest.mark.parametrize(
    ("size", "resize", "expected"),
    [
        ((1920, 1080), Resize(), (1932, 1092)),
        ((1280, 720), Resize(), (1288, 728)),
        ((1280, 800), Resize(), (1288, 812)),
        ((2560, 1440), Resize(), (1932, 1064)),
        ((40, 30), Resize(), (84, 56)),
        ((70, 98), Resize(), (56, 112)),
        ((1920, 1080), Resize(max_pixels=1_003_520), (1316, 728)),
    ],
)
def test_smart_resize(size, resize, expected):
    assert smart_resize(size, resize) == expected


@pytest.mark.parametrize("size", [(0, 10), (2010, 10)])
def test_smart_resize_refuses_what_the_server_would(size):
    with pytest.raises(InfraError, match="cannot be resized"):
        smart_resize(size, Resize())
