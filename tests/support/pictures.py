"""Plain pictures."""

import io

from PIL import Image


def picture(kind="PNG", size=(8, 8)):
    encoded = io.BytesIO()
    Image.new("RGB", size, "red").save(encoded, kind)
    return encoded.getvalue()
