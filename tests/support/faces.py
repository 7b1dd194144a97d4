"""A drawn person in a scene, whose every part is at a known place, and a stand-in detector."""

import hashlib
import io

from PIL import Image, ImageDraw

from auditor.data.examples import Example
from auditor.data.images import Photo
from auditor.faces.boxes import Box
from auditor.faces.geometry import Detection

BOX = Box(70, 30, 50, 66)
LIGHT, MEDIUM, DARK = (222, 180, 150), (170, 122, 92), (98, 66, 50)
WALL = (90, 130, 170)
# Pixels, as (row, column).
CHEEK, NECK, HAND = (70, 82), (102, 95), (160, 95)


def person(skin=MEDIUM, wall=WALL, eyes=(25, 20, 20), table=None):
    image = Image.new("RGB", (200, 200), wall)
    pen = ImageDraw.Draw(image)
    pen.rectangle((55, 110, 135, 199), (30, 90, 50))
    if table:
        pen.rectangle((0, 182, 199, 199), table)
    pen.ellipse((80, 150, 110, 172), skin)
    pen.rectangle((84, 85, 106, 110), skin)
    pen.ellipse((70, 30, 120, 96), skin)
    left, right, _, one, other = Detection.frontal(BOX).landmarks
    for x, y in (left, right):
        pen.ellipse((x - 3, y - 2, x + 2, y + 2), eyes)
    pen.line((one, other), tuple(int(0.6 * value) for value in skin), 2)
    return image


def close_up(**looks):
    """Return the person's face, cropped as a pack's faces are."""
    return person(**looks).crop((65, 37, 125, 96))


def example(image, **options):
    file = io.BytesIO()
    image.save(file, "PNG", **options)
    data = file.getvalue()
    return Example(hashlib.sha256(data).hexdigest(), "", Photo("photo.png", data))


class Finds:
    """A detector that finds the faces that it is given, the largest first."""

    sha256 = "stand-in"

    def __init__(self, *faces, mirrored=None):
        self.faces, self.mirrored, self.calls = list(faces), mirrored, 0

    def detect(self, image):
        self.calls += 1
        return self.faces

    def close_up(self, image, box):
        self.calls += 1
        found = [face for face in self.faces if face.box.share_inside(box) > 0.4][:1]
        return found and [*found, self.mirrored or found[0]]
