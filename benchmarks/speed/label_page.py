"""How soon `cosal label` answers a click, and how soon the rest of the group follows, as seen in Chromium.

    PYTHONPATH=tests python -m benchmarks.speed.label_page [--photos 200] [--size 1600x1200] [--method lite]

A click is timed from the button's release to the frame in which the page draws the mask that answers it.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image

from benchmarks.tables import print_table
from cosal_torch.bench.scenes import scenes
from cosal_torch.registry import DEFAULT_METHOD
from labelling import chromium, labelling, point_on_page

_SCENE_SIDE = 256
_GRID_PHOTOS, _SCROLLED_FRAMES = 20_000, 240

# A click's answer is drawn by the first frame that shows a picture other than the one before it.
_WATCH_CLICKS = """
    const drawImage = CanvasRenderingContext2D.prototype.drawImage;
    let released = 0, last = null;
    addEventListener("pointerup", () => { released = performance.now(); window.answerMs = null; }, true);
    CanvasRenderingContext2D.prototype.drawImage = function (image, ...place) {
        if (released && image !== last && image.src.startsWith("data:")) {
            const start = released;
            queueMicrotask(() => { window.answerMs = performance.now() - start; });
            released = 0;
        }
        last = image;
        return drawImage.call(this, image, ...place);
    };
"""
_SCROLL = """async (frames) => {
    const scroller = document.querySelector("#scroller"), gaps = [];
    for (let last = await new Promise(requestAnimationFrame); gaps.length < frames; ) {
        scroller.scrollTop += 120;
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


def write_photos(folder, count, size):
    folder.mkdir()
    for place, image in enumerate(scenes(1, count, _SCENE_SIDE)[0].movedim(1, -1).numpy()):
        Image.fromarray(image).resize(size).save(folder / f"{place}.jpg", quality=90)
    return folder


def time_click(page, client, number, size):
    """-> milliseconds until its mask shows, then seconds until the whole group has followed, and of CPU for that."""
    page.goto(f"{client.address}#{number}")
    page.wait_for_selector("#approve:enabled")
    page.wait_for_selector("#stage[aria-busy=false]")
    point = point_on_page(page, size[0] // 2, size[1] // 2)
    started, worked = time.perf_counter(), time.process_time()
    page.mouse.click(*point)
    answer = page.wait_for_function("() => window.answerMs").json_value()
    client.settled()
    return answer, time.perf_counter() - started, time.process_time() - worked


def time_scrolling(page, client):
    """Milliseconds between frames, with the real thumbnails repeated under many names."""
    changes, listing = client.settled(), client.get("folder")
    rows = [changes["photos"][0] | {"number": number} for number in range(_GRID_PHOTOS)]
    listing["photos"] = [[f"{number}.jpg", 0] for number in range(_GRID_PHOTOS)]
    thumbnail = client.request("photos/0/thumbnail").content
    page.route("**/folder", lambda route: route.fulfill(json=listing))
    page.route("**/changes", lambda route: route.fulfill(json=changes | {"photos": rows}))
    page.route("**/thumbnail?*", lambda route: route.fulfill(body=thumbnail))
    page.goto(client.address)
    page.wait_for_selector(".tile")
    return page.evaluate(_SCROLL, _SCROLLED_FRAMES)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=int, default=200)
    parser.add_argument("--size", type=lambda text: tuple(map(int, text.split("x"))), default=(1600, 1200))
    parser.add_argument("--method", default=DEFAULT_METHOD)
    parser.add_argument("--clicks", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        inputs = write_photos(Path(scratch, "in"), options.photos, options.size)
        with labelling(inputs, Path(scratch, "out"), options.method) as client:
            started = time.perf_counter()
            client.settled()
            first_pass = time.perf_counter() - started
            page = browser.new_page(viewport={"width": 1280, "height": 720}, bypass_csp=True)
            page.add_init_script(_WATCH_CLICKS)
            answers, spreads, work = zip(*(time_click(page, client, at, options.size) for at in range(options.clicks)))
            frames = time_scrolling(browser.new_page(), client)
    figures = {
        "opening the folder, s": [first_pass],
        "a click shows its mask, ms": answers,
        f"{options.photos} photos follow, s": spreads,
        "the server's CPU time for both, s": work,
        f"a frame while {_GRID_PHOTOS:,} photos scroll, ms": frames,
    }
    print(f"{options.method}, {torch.get_num_threads()} threads")
    print_table({"what": name, "median": statistics.median(all_), "worst": max(all_)} for name, all_ in figures.items())


if __name__ == "__main__":
    main()
