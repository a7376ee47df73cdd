"""Pictures of batches of images, with their labels, boxes or masks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.base import checks, extras, paths, settings
from kerasish.base.atomic import atomic_write
from kerasish.base.types import PathLike
from kerasish.utils.bounding_boxes import convert_format

__all__ = [
    "draw_bounding_boxes", "draw_segmentation_masks", "plot_bounding_box_gallery",
    "plot_image_gallery", "plot_segmentation_mask_gallery",
]  # fmt: skip

Color = Sequence[int]
Names = Mapping[int, str] | None
_PALETTE_STEPS = np.array([1, 127, 31])  # A class's color is its multiple of these, modulo 255.
_FONT_PIXELS = 24


def _batch(owner: str, images: Any, data_format: str | None) -> np.ndarray:
    """With the channels last."""
    array = ops.convert_to_numpy(images)
    if array.ndim != 4:
        fix = "For one image, pass images[None]."
        raise checks.refuse(owner, "images.shape", array.shape, "a batch of 4 axes", fix)
    is_first = settings.resolve_data_format(owner, data_format) == "channels_first"
    return np.moveaxis(array, 1, -1) if is_first else array


def _pixels(images: np.ndarray, value_range: Sequence[float] = (0, 255)) -> np.ndarray:
    """As bytes. Gray becomes RGB."""
    low, high = value_range
    scaled = np.clip((images.astype("float32") - low) * (255 / (high - low)), 0, 255)
    return scaled.astype("uint8").repeat(3 if images.shape[-1] == 1 else 1, -1)


def draw_bounding_boxes(
    images: Any,
    bounding_boxes: Mapping[str, Any],
    bounding_box_format: str,
    class_mapping: Names = None,
    color: Color = (128, 128, 128),
    line_thickness: int = 2,
    text_thickness: int | None = 1,
    font_scale: float = 1.0,
    data_format: str | None = None,
) -> np.ndarray:
    """Copies of the images as bytes, channels last, with the boxes drawn on them.

    Args:
        images: From 0 to 255. As in Keras, floats of which none is above 1 go from 0 to 1.
        bounding_boxes: "boxes", "labels" and perhaps "confidences". The label -1 is padding.
        bounding_box_format: That of the boxes, such as "xyxy".
        class_mapping: The names to write beside the boxes.
        color: Of the lines and the text, as RGB from 0 to 255.
        line_thickness: In pixels.
        text_thickness: Above 1 the text is bolder. None takes `line_thickness`.
        font_scale: The text's size, in units of 24 pixels.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.
    """
    owner = "draw_bounding_boxes"
    image, draw, font = (
        extras.require(f"PIL.Image{part}", "images", owner) for part in ("", "Draw", "Font")
    )
    batch = _batch(owner, images, data_format)
    if not isinstance(bounding_boxes, Mapping) or {"boxes", "labels"} - bounding_boxes.keys():
        raise checks.refuse(owner, "bounding_boxes", type(bounding_boxes), "'boxes' and 'labels'")
    pixels = _pixels(batch, (0, 1) if batch.dtype.kind == "f" and batch.max() <= 1 else (0, 255))
    given = {key: ops.convert_to_numpy(value) for key, value in bounding_boxes.items()}
    corners = convert_format(given["boxes"], bounding_box_format, "xyxy", *batch.shape[1:3])
    corners, size = ops.convert_to_numpy(corners), max(round(_FONT_PIXELS * font_scale), 1)
    bold = ((text_thickness or line_thickness) - 1) / 2
    style = {"font": font.load_default(size), "stroke_width": bold, "fill": tuple(color)}
    for i, (boxes, labels, _) in enumerate(zip(corners, given["labels"], pixels, strict=True)):
        pen = draw.Draw(picture := image.fromarray(pixels[i]))
        for j in np.flatnonzero(labels != -1):
            left, top, right, bottom = np.sort(boxes[j].astype(int).reshape(2, 2), 0).flat
            pen.rectangle((left, top, right, bottom), outline=tuple(color), width=line_thickness)
            if (text := (class_mapping or {}).get(int(labels[j]))) is not None:
                if "confidences" in given:
                    text = f"{text} | {given['confidences'][i, j]:.2f}"
                above = top - size - line_thickness
                pen.text((left + 3, above if above >= 0 else top + 3), str(text), **style)
        pixels[i] = np.asarray(picture)
    return pixels


def draw_segmentation_masks(
    images: Any,
    segmentation_masks: Any,
    num_classes: int | None = None,
    color_mapping: Mapping[int, Color] | None = None,
    alpha: float = 0.8,
    blend: bool = True,
    ignore_index: int = -1,
    data_format: str | None = None,
) -> np.ndarray:
    """Copies of the images as bytes, channels last, with each pixel in the color of its class.

    Args:
        images: A batch, with values from 0 to 255.
        segmentation_masks: Class indices, in the shape of the images with one channel or none.
        num_classes: By default, one more than the greatest class in the masks.
        color_mapping: Each class's RGB color, from 0 to 255. By default a fixed palette.
        alpha: The color's share of a blended pixel.
        blend: Whether the image shows through the color.
        ignore_index: Pixels of this class stay as they are.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.
    """
    owner = "draw_segmentation_masks"
    pixels = _pixels(_batch(owner, images, data_format)).astype("float32")
    masks = ops.convert_to_numpy(segmentation_masks)
    masks = masks[..., None] if masks.ndim == 3 else _batch(owner, masks, data_format)
    if masks.dtype.kind not in "iu":
        raise TypeError(f"{owner}: got masks of {masks.dtype}, expected integer classes.")
    if masks.shape != (expected := (*pixels.shape[:3], 1)):
        raise checks.refuse(owner, "segmentation_masks.shape", masks.shape, str(expected))
    is_drawn = masks[..., 0] != ignore_index
    classes = masks[is_drawn][:, 0]
    count = int(classes.max(initial=0)) + 1 if num_classes is None else num_classes
    if (stray := classes[(classes < 0) | (classes >= count)]).size:
        raise ValueError(f"{owner}: got the class {stray[0]}, expected 0 to {count - 1}.")
    colors = np.outer(range(count), _PALETTE_STEPS) % 255
    if color_mapping is not None:
        colors = np.array([color_mapping[i] for i in range(count)])
    share = checks.number(owner, "alpha", alpha, most=1) if blend else 1
    pixels[is_drawn] = pixels[is_drawn] * (1 - share) + colors[classes].astype("float32") * share
    return pixels.astype("uint8")


def plot_image_gallery(
    images: Any,
    y_true: Any = None,
    y_pred: Any = None,
    label_map: Names = None,
    rows: int | None = None,
    cols: int | None = None,
    value_range: Sequence[float] = (0, 255),
    scale: float = 2,
    path: PathLike | None = None,
    show: bool | None = None,
    transparent: bool = True,
    dpi: int = 60,
    legend_handles: Any = None,
    data_format: str | None = None,
) -> None:
    """Shows a grid of images with matplotlib, or writes it to `path`.

    Args:
        images: A batch, of one, three or four channels.
        y_true, y_pred: Each image's true and predicted class, for its title.
        label_map: The classes' names.
        rows, cols: The size of the grid. Given together, they limit the images. By default all are
            shown.
        value_range: The values that are drawn as black and as white.
        scale: The side of one image, in inches.
        path: A file to write, in the format of its suffix, in place of showing the grid.
        show: False, without a `path`, leaves the figure open for more drawing.
        transparent: Whether that file has no background.
        dpi: That file's pixels per inch.
        legend_handles: Artists of matplotlib's, for a legend below the grid.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.
    """
    owner = "plot_image_gallery"
    pyplot = extras.require("matplotlib.pyplot", "plot", owner)
    pixels = _pixels(_batch(owner, images, data_format), value_range)
    given = {"Label": y_true, "Pred": y_pred}
    classes = {kind: ops.convert_to_numpy(y).ravel() for kind, y in given.items() if y is not None}
    if classes and label_map is None:
        raise checks.refuse(owner, "label_map", None, "the names of the classes in y_true, y_pred")
    if path is not None and show:
        raise ValueError(f"{owner}: got both a path and show=True. Choose one.")
    rows = rows or math.ceil(len(pixels) / cols if cols else math.sqrt(len(pixels)))
    cols = cols or math.ceil(len(pixels) / rows)
    figure, cells = pyplot.subplots(
        rows, cols, figsize=(cols * scale, rows * scale), squeeze=False, layout="tight"
    )
    for i, cell in enumerate(cells.flat):
        cell.axis("off")
        if i < len(pixels):
            cell.imshow(pixels[i])
            names = {k: (label_map or {}).get(y[i], "Unknown") for k, y in classes.items()}
            cell.set_title("  ".join(f"{k}: {name}" for k, name in names.items()), fontsize=8)
    if legend_handles is not None:
        figure.legend(handles=legend_handles, loc="lower center")
    if path is not None:
        _, dot, suffix = paths.split(paths.resolve(path))[1].rpartition(".")
        options = {"transparent": transparent, "dpi": dpi, "pad_inches": 0, "bbox_inches": "tight"}
        with atomic_write(path) as file:
            figure.savefig(file, format=suffix if dot else "png", **options)
    elif show is False:
        return
    else:
        pyplot.show()
    pyplot.close(figure)


def plot_bounding_box_gallery(
    images: Any,
    bounding_box_format: str,
    y_true: Mapping[str, Any] | None = None,
    y_pred: Mapping[str, Any] | None = None,
    value_range: Sequence[float] = (0, 255),
    true_color: Color = (0, 188, 212),
    pred_color: Color = (255, 235, 59),
    line_thickness: int = 2,
    font_scale: float = 1.0,
    text_thickness: int | None = None,
    class_mapping: Names = None,
    ground_truth_mapping: Names = None,
    prediction_mapping: Names = None,
    legend: bool = False,
    legend_handles: Any = None,
    rows: int | None = None,
    cols: int | None = None,
    data_format: str | None = None,
    **kwargs: Any,
) -> None:
    """`plot_image_gallery`, with true and predicted boxes as `draw_bounding_boxes` takes them."""
    owner = "plot_bounding_box_gallery"
    pixels = _pixels(_batch(owner, images, data_format), value_range)
    kinds = (y_true, ground_truth_mapping, true_color), (y_pred, prediction_mapping, pred_color)
    for boxes, names, color in kinds:
        if boxes is not None:
            style = color, line_thickness, text_thickness, font_scale, "channels_last"
            names = names or class_mapping
            pixels = draw_bounding_boxes(pixels, boxes, bounding_box_format, names, *style)
    if legend:
        if legend_handles:
            raise ValueError(f"{owner}: got both legend=True and legend_handles. Choose one.")
        patch = extras.require("matplotlib.patches", "plot", owner).Patch
        entries = {"Ground Truth": true_color, "Prediction": pred_color}
        legend_handles = [patch(color=np.divide(c, 255), label=k) for k, c in entries.items()]
    kwargs |= {"rows": rows, "cols": cols, "legend_handles": legend_handles}
    plot_image_gallery(pixels, data_format="channels_last", **kwargs)


def plot_segmentation_mask_gallery(
    images: Any,
    num_classes: int,
    value_range: Sequence[float] = (0, 255),
    y_true: Any = None,
    y_pred: Any = None,
    color_mapping: Mapping[int, Color] | None = None,
    blend: bool = True,
    alpha: float = 0.8,
    ignore_index: int = -1,
    data_format: str | None = None,
    **kwargs: Any,
) -> None:
    """`plot_image_gallery`, with a row for each image: itself, its true and its predicted mask."""
    owner = "plot_segmentation_mask_gallery"
    columns = [pixels := _pixels(_batch(owner, images, data_format), value_range)]
    style = num_classes, color_mapping, alpha, blend, ignore_index, "channels_last"
    for masks in y_true, y_pred:
        if masks is not None:
            masks = masks if ops.ndim(masks) == 3 else _batch(owner, masks, data_format)
            columns.append(draw_segmentation_masks(pixels, ops.cast(masks, "int32"), *style))
    cells = np.stack(columns, 1).reshape(-1, *pixels.shape[1:])
    plot_image_gallery(cells, cols=len(columns), data_format="channels_last", **kwargs)
