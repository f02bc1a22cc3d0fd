"""Using the console as a person does: by the roles and names of what is on the page."""

from dataclasses import dataclass
from typing import Any

from playwright.sync_api import Locator, Page, expect


@dataclass(frozen=True)
class Console:
    page: Page
    url: str
    database: str

    def the(self, role: Any, name: str) -> Locator:
        return self.page.get_by_role(role, name=name, exact=True)

    @property
    def editor(self) -> Locator:
        return self.the("textbox", "SQL editor")

    @property
    def status(self) -> Locator:
        return self.page.get_by_role("status")

    @property
    def alert(self) -> Locator:
        return self.page.get_by_role("alert")

    @property
    def cells(self) -> Locator:
        return self.page.get_by_role("gridcell")

    def log_in(self, user: str, password: str) -> None:
        self.page.get_by_label("User").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.page.get_by_label("Database").fill(self.database)
        self.the("button", "Log in").click()

    def run(self, sql: str) -> None:
        self.editor.fill(sql)
        self.the("button", "Run all").click()

    def drop_file(self, name: str, text: str) -> None:
        expect(self.editor).to_be_focused()
        script = "([name, text]) => { const d = new DataTransfer(); d.items.add(new File([text], name)); return d }"
        self.editor.dispatch_event("drop", {"dataTransfer": self.page.evaluate_handle(script, [name, text])})
