import pytest


def test_passes():
    pass


def test_fails():
    raise AssertionError


def test_skips():
    pytest.skip()


@pytest.mark.xfail
def test_is_expected_to_fail():
    raise AssertionError


@pytest.fixture
def broken():
    yield
    raise RuntimeError


def test_breaks_in_teardown(broken):
    pass


@pytest.mark.parametrize("text", ["a.b", "c/d [e] (f)"])
def test_half_pass(text):
    assert text == "a.b"


class TestOuter:
    def test_passes(self):
        pass

    class TestInner:
        def test_passes(self):
            raise AssertionError
