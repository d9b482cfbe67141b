"""Boxes, regions and deformable convolution, against torchvision."""

import math

import eaves
import pytest
import torch
from support import drawn
from torch import tensor
from torch.testing import assert_close

ops = pytest.importorskip("torchvision.ops")
pytestmark = pytest.mark.portable


def boxes_of(count, spread):
    starts = spread * drawn(count, 2)
    return torch.cat([starts, starts + 5 * drawn(count, 2, seed=1).abs()], 1)


def with_gradients(f, *given, **options):
    inputs = [x.clone().requires_grad_() for x in given]
    y = f(*inputs, **options)
    return y, torch.autograd.grad(y, inputs, drawn(*y.shape).to(y.dtype))


@pytest.mark.parametrize("threshold", [0.0, 0.25, 0.5, 1.0])
@pytest.mark.parametrize("count", [0, 1, 257, 1500])
def test_nms(count, threshold):
    """Whole coordinates give IoUs that equal the threshold, and boxes without area."""
    boxes, scores = boxes_of(count, 6).round(), drawn(count, seed=2)
    expected = ops.nms(boxes, scores, threshold)
    assert torch.equal(eaves.nms(boxes.float(), scores, threshold), expected)
    assert eaves.nms_mask(boxes, scores, threshold).nonzero()[:, 0].tolist() == sorted(
        expected.tolist()
    )


def test_of_equal_scores_the_first_is_kept():
    assert eaves.nms(tensor([[0.0, 0, 1, 1]]).expand(600, 4), torch.ones(600), 0.5).tolist() == [0]


def test_box_iou():
    a, b = boxes_of(40, 2), boxes_of(33, 3)
    assert_close(*(with_gradients(f, a, b) for f in (eaves.box_iou, ops.box_iou)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("ratio", "aligned"), [(-1, False), (0, True), (3, True)])
def test_roi_align(ratio, aligned, dtype):
    """Some boxes are outside the image, and some are smaller than a pixel."""
    x = drawn(3, 5, 11, 14).to(dtype)
    boxes = torch.cat([torch.arange(60.0)[:, None] % 3, 3 * boxes_of(60, 3) + 6], 1).to(dtype)
    found = (
        with_gradients(lambda x, f=f: f(x, boxes, (2, 3), 0.5, ratio, aligned), x)
        for f in (eaves.roi_align, ops.roi_align)
    )
    assert_close(*found, **({"rtol": 1e-4, "atol": 1e-4} if dtype == torch.float32 else {}))


def test_a_quarter_turn_turns_the_region():
    x = drawn(1, 3, 12, 12)
    upright = ops.roi_align(x, x.new_tensor([[0, 3, 1, 7, 9]]), (4, 2), 1, 2, True)
    box = x.new_tensor([[0, 5, 5, 8, 4, math.pi / 2]])
    for clockwise, turns in ((False, -1), (True, 1)):
        found = eaves.roi_align_rotated(x, box, (2, 4), 1.0, 2, clockwise=clockwise)
        assert_close(found, upright.rot90(turns, (2, 3)))


@pytest.mark.cpu_only
def test_bad_boxes():
    x = torch.ones(2, 1, 4, 4)
    for image in (-1, 2, math.nan):
        with pytest.raises(
            IndexError, match="roi_align: the boxes' images: expected values from 0 to 1"
        ):
            eaves.roi_align(x, tensor([[image, 0.0, 0, 1, 1]]), 2)
    assert eaves.roi_align(x, tensor([[0, 0, 0, math.nan, 1]]), 2).isnan().all()
    assert eaves.roi_align(x, tensor([[0, 0, 0, 1e30, 1]]), 1).item() == 0
    with pytest.raises(NotImplementedError, match="no derivative: boxes"):
        eaves.roi_align(x, torch.zeros(1, 5, requires_grad=True), 2).sum().backward()


def test_deform_conv2d():
    given = (
        drawn(3, 4, 7, 9),
        2 * drawn(3, 24, 4, 7),
        drawn(6, 2, 3, 2),
        drawn(6),
        drawn(3, 12, 4, 7),
    )
    found = (
        with_gradients(lambda *xs, f=f: f(*xs[:4], (2, 1), (1, 0), (1, 2), xs[4]), *given)
        for f in (eaves.deform_conv2d, ops.deform_conv2d)
    )
    assert_close(*found)


@pytest.mark.cpu_only
def test_a_neighbour_must_be_of_its_own_cloud():
    features, counts = (
        torch.arange(5.0)[:, None],
        {"point_counts": tensor([2, 3]), "centre_counts": tensor([1, 1])},
    )
    found = eaves.group_points(features + 1, tensor([[1, -1], [0, 2]]), **counts)
    assert found.tolist() == [[[2, 0]], [[3, 5]]]
    with pytest.raises(
        IndexError, match="group_points: index: expected points of their own clouds"
    ):
        eaves.group_points(features, tensor([[2], [0]]), **counts)
    with pytest.raises(IndexError, match="three_interpolate: index: expected values from 0 to 4"):
        eaves.three_interpolate(features.T[None], tensor([[[5]]]), torch.ones(1, 1, 1))
