import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

import cosal_torch as ct
from cosal_torch import functional, reference
from cosal_torch.functional import MapClass
from cosal_torch.functional.saliency.crops import whole_pixel_boxes
from support import gap


def blob(y, x, radius, side=48):
    axis = torch.arange(side)
    return torch.exp(-((axis[:, None] - y) ** 2 + (axis - x) ** 2) / radius**2)


@given(st.integers(0, 99), st.integers(1, 40), st.integers(1, 40), st.floats(0, 1), st.booleans())
def test_hull_areas_equal_scipys(seed, height, width, filled, per_component):
    points = torch.rand(3, height, width, generator=torch.Generator().manual_seed(seed)) < filled**2
    expected = [reference.csi.hull_area(one.numpy(), per_component) for one in points]
    np.testing.assert_allclose(functional.hull_areas(points, per_component), expected, atol=1e-9)


def test_hulls_of_nothing_a_point_and_lines_have_no_area():
    points = torch.zeros(5, 9, 9, dtype=torch.bool)
    points[1, 4, 4] = points[2, 3] = points[3, :, 8] = True
    points[4] = torch.eye(9)
    assert functional.hull_areas(points).tolist() == functional.hull_areas(points, True).tolist() == [0] * 5


@pytest.mark.parametrize("per_component", [False, True])
def test_each_map_gets_its_class_and_weight(device, per_component):
    net = torch.zeros(48, 48)
    net[::4] = net[:, ::4] = 1
    stack = torch.stack([net, blob(12, 12, 4), blob(13, 12, 6), (blob(40, 40, 28) > 0.4).float()])
    fusion = functional.csi_fuse(stack[None].to(device), per_component=per_component)
    assert fusion.classes[0].tolist() == [MapClass.UNIFORM, MapClass.REFERENCE, MapClass.RELATED, MapClass.UNRELATED]
    fused, classes, weights = reference.csi.csi_fuse(stack.double().numpy(), per_component=per_component)
    assert fusion.classes[0].tolist() == classes.tolist()
    assert gap(fusion.weights[0], weights) < 1e-5
    assert gap(fusion.map[0], fused) < 1e-5
    assert fusion.weights.norm().item() == pytest.approx(1)


def test_degenerate_stacks_have_defined_results():
    flat, dot, square, corners = torch.zeros(4, 16, 16)
    dot[3, 3] = square[2:6, 2:6] = corners[::15, ::15] = 1
    stacks = [(flat, flat), (corners, corners), (dot, square), (flat, square)]
    fusion = functional.csi_fuse(torch.stack([torch.stack(stack) for stack in stacks]))
    assert all(field.isfinite().all() for field in fusion)
    assert fusion.classes.tolist() == [[0, 0], [0, 0], [1, 2], [0, 1]]
    assert not fusion.map[0].any()
    assert torch.equal(fusion.map[1], corners)
    for stack, weights in zip(stacks, fusion.weights):
        assert gap(weights, reference.csi.csi_fuse(np.stack(stack).astype(float))[2]) < 1e-6


def test_separate_regions_have_their_boxes_and_hulls(device):
    saliency = (blob(10, 35, 5) + blob(33, 14, 9)).clamp(max=0.5).mul(2).round()
    regions, none = functional.salient_regions(torch.stack([saliency, torch.ones(48, 48)]).to(device))
    assert none == []
    assert len(regions) == 2
    for region, points in zip(regions, reference.crops.salient_regions(saliency.double().numpy())):
        assert region.area == len(points)
        assert region.box.tolist() == [*points.min(0), *points.max(0)]
        assert sorted(region.hull.tolist()) == sorted(points[ConvexHull(points).vertices].tolist())


@given(st.integers(1, 300), st.integers(1, 300), st.floats(0.05, 20), st.floats(0.1, 1))
def test_a_crop_has_its_aspect_and_stays_inside(height, width, aspect, scale):
    boxes = functional.best_crops(torch.rand(1, height, width), aspect, scale=scale).boxes
    left, top, right, bottom = boxes[0].tolist()
    assert (right - left) / (bottom - top) == pytest.approx(aspect, rel=1e-2)
    assert max((right - left) / width, (bottom - top) / height) == pytest.approx(scale, rel=1e-3)
    left, top, right, bottom = whole_pixel_boxes(boxes)[0].tolist()
    assert 0 <= left < right <= width
    assert 0 <= top < bottom <= height


def test_a_crop_takes_in_the_object_whatever_the_output_size(device):
    saliency = blob(10, 38, 4)[None].to(device)
    small, large = (
        functional.best_crops(saliency, 1, scale=0.5, sizes=torch.tensor([[48, 96]]) * zoom) for zoom in (1, 50)
    )
    torch.testing.assert_close(small.boxes * 50, large.boxes)
    assert small.focal_points[0].tolist() == pytest.approx([77, 10.5], abs=0.5)
    assert small.boxes[0].tolist() == pytest.approx([65, 0, 89, 24], abs=1.5)


def test_a_flat_image_gets_the_centre_crop():
    crops = functional.best_crops(ct.saliency(torch.full((1, 3, 60, 100), 0.4)), 1.0)
    assert crops.boxes[0].tolist() == pytest.approx([20, 0, 80, 60], abs=1e-4)
    assert crops.focal_points[0].tolist() == [50, 30]
