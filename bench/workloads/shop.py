"""Asks a small Flask application for a page, again and again, through its test client."""
import importlib
import sys
from typing import Any

flask: Any = importlib.import_module("flask")
app = flask.Flask(__name__)
PAGE = app.jinja_env.from_string(
    "<ul>{% for item in items %}<li>{{ item.name }}: {{ item.price }}</li>{% endfor %}</ul>"
)


def list_items(count: int) -> Any:
    items = [{"name": f"item {number}", "price": number * 1.25} for number in range(count)]
    return PAGE.render(items=items)


app.add_url_rule("/items/<int:count>", view_func=list_items)
client = app.test_client()
for number in range(int(sys.argv[1])):
    client.get(f"/items/{number % 40}")
