"""Starts headless Chromium, so that it can reach only loopback."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def launching_chromium(path):
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic", rules])
