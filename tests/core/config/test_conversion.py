"""An environment's options arrive as the types that its constructor declares."""

from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import Literal

import numpy as np
import numpy.typing as npt
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlplug
from rlplug.config.run import Component
from rlplug.envs.signatures import checked_options, checked_reset_options
from tests.helpers import write


class Season(Enum):
    WINTER = "winter"


def arrives(value, annotation=None, default=None):
    def constructor(option=default): ...

    constructor.__annotations__ = {} if annotation is None else {"option": annotation}
    return checked_options(constructor, Component.parse({"name": "", "option": value}).options, "Env")[
        "option"
    ]


@pytest.mark.parametrize(
    ("value", "annotation", "default", "expected"),
    [
        (["no", "yes"], list[bool], None, [False, True]),
        (["no", "no"], None, (True, True), (False, False)),
        (["no", "no"], tuple[str, bool], None, ("no", False)),
        ({"a": ["off"]}, dict[str, Sequence[bool]] | None, None, {"a": [False]}),
        ([[1, 2e3]], "list[tuple[int, ...]]", None, [(1, 2000)]),
        (["se", "no"], list[str], None, ["se", "no"]),
        (["se", "no"], None, ["dk"], ["se", "no"]),
        ("off", Literal["on", "off"], None, "off"),
        ("0.5", int | float, None, 0.5),
        ([{"$text": "no"}], None, None, ["no"]),
        ([0.9, 0.1], np.ndarray, None, np.array([0.9, 0.1])),
        ([0.9, 0.1], None, np.zeros(2), np.array([0.9, 0.1])),
        ([[1], [2]], npt.NDArray[np.float32] | None, None, np.array([[1], [2]], np.float32)),
        ([1, 2], npt.NDArray[np.floating], None, np.array([1, 2])),
        ([1, 2], np.ndarray | list[int], None, [1, 2]),
        (0.5, np.ndarray, None, 0.5),
        ("text", "what this is for", None, "text"),
    ],
)
def test_an_option_is_converted_at_any_depth(value, annotation, default, expected):
    assert repr(arrives(value, annotation, default)) == repr(expected)


@pytest.mark.parametrize(
    ("value", "annotation"),
    [([[1], [1, 2]], np.ndarray), ([0.5], npt.NDArray[np.int64]), (["a"], npt.NDArray[np.float32])],
)
def test_a_list_that_is_no_such_array_is_refused(value, annotation):
    with pytest.raises(rlplug.RlplugError, match="option should be an array"):
        arrives(value, annotation)


@given(
    st.recursive(
        st.sampled_from(["no", "No", "off", "false", "false,"]),
        lambda inner: st.builds(lambda x: [1, x], inner) | st.builds(lambda x: {"hard": x}, inner),
    )
)
def test_text_that_means_false_never_arrives_as_truthy_text(value):
    with pytest.raises(rlplug.RlplugError, match="write true or false"):
        arrives(value)
    with pytest.raises(rlplug.RlplugError, match=r"reset_options\.level.*write true or false"):
        checked_reset_options({"level": value}, "Env")


@pytest.mark.parametrize(
    ("text", "annotation", "expected"),
    [
        ("007", str, "007"),
        ("007", None, "007"),
        ("5432", int | None, 5432),
        ("no", bool, False),
        ("data", Path, Path("data")),
        ("winter", Season, Season.WINTER),
        ("[1, 2]", tuple[int, int], (1, 2)),
    ],
)
def test_an_environment_variable_is_converted(monkeypatch, text, annotation, expected):
    monkeypatch.setenv("OPTION", text)
    assert repr(arrives({"$env": "OPTION"}, annotation)) == repr(expected)


@pytest.mark.parametrize("annotation", [int, Season, list[int], None])
def test_a_variable_of_the_wrong_type_is_named_and_not_shown(monkeypatch, annotation):
    monkeypatch.setenv("OPTION", "[off" if annotation == list[int] else "off")
    with pytest.raises(rlplug.RlplugError, match=r"option = \$OPTION") as raised:
        arrives({"$env": "OPTION"}, annotation)
    assert "off" not in str(raised.value)


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
def test_annotations_may_be_imported_only_for_type_checking(future):
    source = f"""
    {future}
    from typing import TYPE_CHECKING
    import gymnasium, rlplug
    if TYPE_CHECKING:
        import numpy as np
        from numpy.typing import NDArray
        from missing import Frame

    class Weighted(gymnasium.Wrapper):
        def __init__(self, env, weight: NDArray[np.float32], hard: bool, prices: Frame | None = None):
            super().__init__(env)
            self.seen = weight, hard

    rlplug.register("wrapper", "weighted", Weighted)
    """
    write("weighted.py", source)
    wrapper = {"name": "weighted", "weight": [0.5, 1], "hard": "no"}
    env = rlplug.make_env("CartPole-v1", wrappers=[wrapper], plugins=["weighted.py"])
    assert repr(env.get_wrapper_attr("seen")) == repr((np.array([0.5, 1], np.float32), False))
