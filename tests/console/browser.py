"""Drives the console in the system's own Chromium, as a person would."""

import json
import os
import shutil

import numpy as np
from selenium import webdriver
from selenium.common.exceptions import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

CHROMIUM, CHROMEDRIVER = shutil.which("chromium"), shutil.which("chromedriver")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1440,1040"
)
PATIENCE_SECONDS = 120


class Browser:
    def __init__(self, home, address):
        options = webdriver.ChromeOptions()
        options.binary_location = CHROMIUM
        for flag in (*FLAGS.split(), f"--user-data-dir={home / 'profile'}"):
            options.add_argument(flag)
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        # Given the driver's path, selenium neither downloads one nor sends statistics.
        service = webdriver.ChromeService(CHROMEDRIVER, env={**os.environ, "HOME": str(home)})
        self.driver = webdriver.Chrome(options, service)
        self.address = address

    def open(self, path):
        self.driver.get(self.address + path)

    def find(self, selector):
        return self.until(lambda: self.driver.find_element(By.CSS_SELECTOR, selector))

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def until(self, condition):
        passing = (NoSuchElementException, StaleElementReferenceException)
        return WebDriverWait(self.driver, PATIENCE_SECONDS, 0.1, passing).until(lambda _: condition())

    def wait_for_text(self, selector, text):
        self.until(lambda: text in self.find(selector).text)

    def sign_in(self, token):
        self.open("/")
        self.find("[name=token]").send_keys(token + "\n")
        self.find("#health")

    def errors(self):
        """Script errors, and whatever the content security policy blocked."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["source"] != "network"]

    def choose(self, name):
        self.find(f"[data-name={name}]").click()

    def point(self, name):
        return np.array(self.find(f"[data-name={name}] span").text.split(","), float)

    def settle(self):
        self.until(lambda: len(self.all("#planes [aria-busy=false]")) == 3)

    def slide_to(self, view, millimetres):
        script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
        self.driver.execute_script(script, self.find(f"#planes [data-view={view}] input"), float(millimetres))
        self.settle()

    def place(self, name, point):
        """Goes to the point's axial plane and clicks there. The patient's left is on the right, and the face on top."""
        self.choose(name)
        self.slide_to("axial", point[2])
        picture = self.find("#planes [data-view=axial] .picture")
        centre = json.loads(self.find("#editor").get_attribute("data-start"))["centre"]
        span = float(self.find("#span").get_attribute("value"))
        right, down = np.rint(np.subtract(point, centre)[:2] / span * picture.rect["width"]).tolist()
        ActionChains(self.driver, duration=0).move_to_element_with_offset(picture, right, down).click().perform()
        self.settle()
