"""Headless Firefox behind the methods of Playwright's page that we use. Playwright drives only its own build."""

import base64
import json
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

PAPERS_CM = {"A4": (21.0, 29.7), "Letter": (21.59, 27.94)}
PATIENCE_S = 120
NOTE_ERRORS = "window.faults = []; addEventListener('error', (event) => faults.push(event.message))"


@contextmanager
def visiting_in_firefox(address):
    webdriver = pytest.importorskip("selenium.webdriver")
    browser, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (browser and driver):
        pytest.skip("Firefox and geckodriver are not both on PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = browser
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)  # It has no business outside this computer.
    options.set_preference("webgl.disabled", True)
    options.timeouts = {"script": 1000 * PATIENCE_S}
    service = webdriver.FirefoxService(driver)
    service.send_remote_shutdown_command = lambda: (
        None
    )  # geckodriver refuses it, and Selenium leaks the refusal.
    with webdriver.Firefox(options, service) as firefox:
        firefox.set_window_size(1400, 900)
        firefox.get(address)
        firefox.execute_script(NOTE_ERRORS)
        page = Page(firefox)
        page.wait_for_selector("body[data-ready], body:not(:has(script))")
        yield page
        assert page.evaluate("window.faults") == []


class Page:
    def __init__(self, firefox):
        self.firefox, self.keyboard = firefox, SimpleNamespace(press=self._press)

    def evaluate(self, expression):
        """In a script of the page's own, since only that can import its modules."""
        script = json.dumps(f"window.answer = (async () => ({expression}))()")
        return self.firefox.execute_script(
            f"document.head.append(Object.assign(document.createElement('script'), {{text: {script}}}));"
            "return window.answer"
        )

    def wait_for_function(self, function):
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.firefox, PATIENCE_S, 0.05).until(lambda _: self.evaluate(f"({function})()"))

    def wait_for_selector(self, selector):
        self.wait_for_function(f"() => Boolean(document.querySelector({json.dumps(selector)}))")

    def inner_text(self, selector):
        return self._find(selector).text

    def click(self, selector, position=None):
        from selenium.webdriver import ActionChains

        element = self._find(selector)
        if position is None:
            return element.click()
        actions = ActionChains(self.firefox, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(
            *(round(element.rect[c] + position[c]) for c in "xy")
        )
        return actions.click().perform()

    def select_option(self, selector, value):
        self._find(f"{selector} option[value='{value}']").click()

    def screenshot(self, path):
        self.firefox.save_screenshot(path)

    def pdf(self, format):
        from selenium.webdriver.common.print_page_options import PrintOptions

        options = PrintOptions()
        options.page_width, options.page_height = PAPERS_CM[format]
        return base64.b64decode(self.firefox.print_page(options))

    def _find(self, selector):
        return self.firefox.find_element("css selector", selector)

    def _press(self, key):
        from selenium.webdriver import Keys

        names = (getattr(Keys, name.upper()) if name[1:] else name for name in key.split("+"))
        self.firefox.switch_to.active_element.send_keys("".join(names))
