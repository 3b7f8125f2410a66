"""A record drawn on an array."""

from partita.video.drawing.canvas import Canvas
from partita.video.drawing.draw import draw_fields
from partita.video.sources.video import Frame


def annotate(rgb, record):
    draw_fields(canvas := Canvas(Frame(rgb, 0, 0.0)), record)
    return canvas.rgb
