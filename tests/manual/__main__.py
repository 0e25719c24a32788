from tests.manual.generated import PAGES, current_text

for page in PAGES:
    page.write_text(current_text(page))
