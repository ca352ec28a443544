from pages import browser, lab, page, site  # noqa: F401
