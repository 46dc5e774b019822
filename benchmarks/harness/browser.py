"""A headless Chromium that can reach nothing but this machine. tests/slow/ui uses it too."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    if not (path := shutil.which("chromium")):
        raise SystemExit("This needs chromium on the PATH. On Debian: apt install chromium")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=path, args=_FLAGS) as browser:
        yield browser
