"""Debian's headless Chromium, which can reach nothing but loopback."""

import os
import shutil
from contextlib import contextmanager

from selenium.webdriver import Chrome, ChromeOptions, ChromeService
from selenium.webdriver.common.by import By

from extender.lab.waiting import wait_for

_FLAGS = (
    "--headless=new",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1440,1000",
)


def _program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH: apt-get install chromium chromium-driver"
    return path


@contextmanager
def chromium():
    options = ChromeOptions()
    options.binary_location = _program("chromium")
    # Chromium refuses to start its sandbox as root.
    for flag in (*_FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    # Given a driver, Selenium downloads none.
    with Chrome(options, ChromeService(_program("chromedriver"))) as driver:
        yield Browser(driver)


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, port):
        self.driver.get("about:blank")
        self.complaints()
        self.driver.get(f"http://127.0.0.1:{port}/")
        wait_for(lambda: "As of" in self.text("#updated") or self.complaints(fail=True), "the page to draw")

    def complaints(self, fail=False):
        """Script errors, failed loads and breaches of the content policy since the last call."""
        messages = [entry["message"] for entry in self.driver.get_log("browser")]
        assert not (fail and messages), messages
        return messages

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """As shown, with single spaces. Read in one step, since a refresh replaces the elements."""
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText ?? e.textContent)"
        return [" ".join(text.split()) for text in self.driver.execute_script(script, selector)]

    def text(self, selector):
        return " ".join(self.texts(selector))

    def count(self, selector):
        return self.driver.execute_script("return document.querySelectorAll(arguments[0]).length", selector)

    def skip(self, seconds):
        """Moves the page's clock on."""
        script = """
            const [now, ms] = [performance.now.bind(performance), 1000 * arguments[0]];
            performance.now = () => now() + ms;
        """
        self.driver.execute_script(script, seconds)

    def is_in_view(self, selector):
        script = """
            const box = document.querySelector(arguments[0]).getBoundingClientRect();
            return box.height > 0 && box.top >= 0 && box.bottom <= innerHeight && box.right <= innerWidth;
        """
        return self.driver.execute_script(script, selector)

    def until(self, selector, words):
        wait_for(lambda: words in self.text(selector), f"{selector} to say {words!r}", 60)

    def resize(self, width, height, scale=1):
        metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def page_size(self):
        return self.driver.execute_script(
            "return [document.documentElement.scrollWidth, document.body.offsetHeight]"
        )
