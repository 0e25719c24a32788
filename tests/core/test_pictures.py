import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.core import pictures

PNG = pictures.encode(pictures.filled((8, 8), "red"), "PNG")


def size_of(data):
    return pictures.decode(data, ("PNG",), lambda picture: picture.convert("L").size)


@given(st.integers(0, 80), st.integers(0, 9), st.binary(max_size=4))
def test_a_damaged_picture_is_whole_or_refused(start, length, filler):
    try:
        size = size_of(PNG[:start] + filler + PNG[start + length :])
    except pictures.BadPicture:
        size = None
    assert size in ((8, 8), None)


def test_a_picture_past_the_limit_is_not_decoded(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 64)
    assert size_of(PNG) == (8, 8)
    monkeypatch.setattr(pictures, "MAX_PIXELS", 63)
    with pytest.raises(pictures.TooManyPixels, match="over 63 pixels"):
        size_of(PNG)


def test_many_callers_share_a_few_threads():
    all_ready = threading.Barrier(32)

    def decoding_thread(_):
        all_ready.wait()
        return pictures.decode(PNG, None, lambda _: threading.get_ident())

    with ThreadPoolExecutor(32) as callers:
        assert len(set(callers.map(decoding_thread, range(32)))) <= pictures.THREADS


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_can_decode():
    size_of(PNG)
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(size_of, [PNG]).get(60) == (8, 8)
