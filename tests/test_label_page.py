"""The page of `cosal label`, in Chromium."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from labelling import chromium, labelling, point_on_page
from support import BLUE, RED, discs, index_rows, iou, pixels, saved_as_pngs

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on the PATH")

SCENES = [discs(seed, (RED, 24 + seed, 24, 15), (BLUE, 70, 48 - seed, 15)) for seed in range(3)]
MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def client(tmp_path):
    inputs = saved_as_pngs(tmp_path / "discs", [image for image, _ in SCENES])
    (inputs / "broken <b>.png").write_text("no image")
    with labelling(inputs, tmp_path / "out") as client:
        yield client


@pytest.fixture
def page(browser, client):
    """It must raise no error, and ask for nothing but its own server's."""
    errors, requested = [], []
    with browser.new_context(viewport={"width": 1024, "height": 640}) as context:
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda request: requested.append(request.url))
        yield context.new_page()
    assert not errors
    assert all(url.startswith((client.address, "data:")) for url in requested)


def open_photo(page, client, number):
    page.goto(f"{client.address}#{number}")
    expect(page.locator("#approve")).to_be_enabled()
    expect(page.locator("#photo")).to_be_visible()


def step(page, action, path="mark"):
    """Take it, and wait until it is saved."""
    with page.expect_response(re.compile(f"/{path}$")):
        action()


def drag(page, start, end):
    page.mouse.move(*point_on_page(page, *start))
    page.mouse.down()
    page.mouse.move(*point_on_page(page, *end), steps=2)
    page.mouse.up()


def wait_until_drawn_as_object(page, x, y):
    """The mask's layer is tinted there, where it shades the background."""
    is_tinted = """([x, y]) => {
        const layer = document.querySelector("#mask-layer"), { left, top } = layer.getBoundingClientRect();
        return layer.getContext("2d").getImageData(x - left, y - top, 1, 1).data[0] > 0;
    }"""
    page.wait_for_function(is_tinted, arg=point_on_page(page, x, y))


def test_from_a_folder_to_a_checked_data_set(page, client, tmp_path):
    page.goto(client.address)
    expect(page.locator(".tile", has_text="broken <b>.png")).to_contain_text("it is damaged")
    page.locator(".tile", has_text="0.png").click()
    expect(page.locator("#approve")).to_be_enabled()
    step(page, lambda: page.mouse.click(*point_on_page(page, 70, 48)))
    step(page, lambda: page.mouse.click(*point_on_page(page, 24, 24), button="right"))
    wait_until_drawn_as_object(page, 76, 52)
    page.keyboard.press("r")
    page.get_by_label("Name", exact=True).fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#classes span")).to_have_text([MARKUP])
    expect(page.locator("#naming")).to_be_hidden()
    page.keyboard.press("a")
    expect(page.locator("#tally")).to_have_text("1 of 4 photos approved")

    client.settled()
    page.goto(client.address)
    page.get_by_label("Show").select_option("To check")
    page.get_by_label("Class", exact=False).first.select_option(MARKUP)
    expect(page.locator(".tile")).to_have_count(2)
    page.locator(".tile", has_text="1.png").locator(".tick").click()
    page.keyboard.press("a")
    expect(page.locator(".tile .name")).to_have_text(["2.png"])

    page.keyboard.press("Control+e")
    page.get_by_label("Approved labels only").check()
    page.keyboard.press("d")
    expect(page.locator("#export-outcome")).to_contain_text("3 written, 1 failed")
    coco = json.loads((tmp_path / "out/annotations.json").read_text())
    assert [image["input"] for image in coco["images"]] == ["0.png", "1.png"]
    assert [one["name"] for one in coco["categories"]] == [MARKUP]
    page.get_by_label("Background").fill("no colour")
    page.get_by_role("button", name="Write cut-outs").click()
    expect(page.locator("#export-outcome")).to_contain_text("background must be an opaque colour")
    page.get_by_label("Background").fill("")
    page.get_by_role("button", name="Write cut-outs").click()
    expect(page.locator("#export-outcome")).to_contain_text("3 written")
    blue = SCENES[2][1][1]
    assert iou(blue.new_tensor(pixels(tmp_path / "out/cutouts/2.png")[..., 3] > 127), blue) > 0.8
    assert index_rows(tmp_path / "out")["1.png"]["approved"] == "yes"
    page.get_by_role("button", name="Save object").click()
    expect(page.locator("#export-outcome")).to_contain_text(".safetensors")


def test_marks_land_on_their_pixels_and_outlast_a_reload_and_a_second_tab(page, client):
    open_photo(page, client, 0)
    step(page, lambda: drag(page, (40, 40), (8, 8)))
    fitted = point_on_page(page, 0, 0)
    page.keyboard.press("+")
    page.keyboard.press("v")
    drag(page, (50, 30), (55, 35))
    assert point_on_page(page, 0, 0) != fitted
    page.keyboard.press("p")
    step(page, lambda: drag(page, (50, 20), (60, 20)))
    wait_until_drawn_as_object(page, 55, 20)

    other_tab = page.context.new_page()
    open_photo(other_tab, client, 0)
    other_tab.keyboard.press("e")
    step(other_tab, lambda: other_tab.mouse.click(*point_on_page(other_tab, 24, 24)))
    other_tab.close()
    page.reload()
    expect(page.locator("#photo-state")).to_have_text("Marked")
    box, brush, eraser = client.get("photos/0")["marks"]
    assert box == {"tool": "box", "at": [[8, 8], [40, 40]]}
    assert (brush["at"][0], brush["at"][-1], eraser["at"]) == ([50, 20], [60, 20], [[24, 24]])

    step(page, lambda: page.keyboard.press("Control+z"), "undo")
    wait_until_drawn_as_object(page, 24, 24)
    expect(page.locator("#redo")).to_be_enabled()
    step(page, lambda: page.keyboard.press("Control+Shift+z"), "redo")
    assert client.get("photos/0")["marks"] == [box, brush, eraser]
    page.keyboard.press("o")
    expect(page.locator("#photo")).to_have_attribute("src", re.compile("/cutout"))


def test_a_lost_connection_and_a_broken_photo_are_plain_messages(page, client):
    open_photo(page, client, 0)
    page.context.set_offline(True)
    page.keyboard.press("x")
    expect(page.locator("#message")).to_have_text("Not saved. The connection to cosal label is lost.")
    expect(page.locator("#connection")).to_be_visible()
    page.context.set_offline(False)
    page.keyboard.press("x")
    expect(page.locator("#absent")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#connection")).to_be_hidden()
    page.goto(f"{client.address}#3")
    expect(page.locator("#photo-problem")).to_contain_text("it is damaged")
    expect(page.locator("#approve")).to_be_disabled()


def test_of_20000_photos_only_those_in_sight_have_tiles(page, client):
    count, changes = 20_000, client.settled()
    rows = [changes["photos"][0] | {"number": number, "confidence": 1 - number / count} for number in range(count)]
    listing = client.get("folder") | {"photos": [[f"{number}.jpg", 0] for number in range(count)]}
    page.route("**/folder", lambda route: route.fulfill(json=listing))
    page.route("**/changes", lambda route: route.fulfill(json=changes | {"photos": rows}))
    page.goto(client.address)
    expect(page.locator(".tile .name").first).to_have_text("19999.jpg")
    page.locator("#scroller").evaluate("scroller => scroller.scrollTo(0, scroller.scrollHeight)")
    expect(page.get_by_text("0.jpg", exact=True)).to_be_in_viewport()
    assert page.locator(".tile").count() < 50
