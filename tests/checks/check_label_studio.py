"""The round trip through a running Label Studio, by the steps of docs/review.md.

LABEL_STUDIO is the `label-studio` command of an environment of its own. The check starts that server on loopback, with
its analytics, error reports and version check turned off.
"""

import csv
import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import ENCODER, MODEL, photos

USER, PASSWORD = "check@example.com", "a password for this check"
PRIVATE = {"COLLECT_ANALYTICS": "false", "LATEST_VERSION_CHECK": "false", "SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": ""}
FAKES = ["--config", f"encoder={json.dumps(ENCODER)}", "shots=2"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A working folder with photos/ and new/. One name needs quoting in an address."""
    folder = photos(tmp_path_factory.mktemp("pets"), test=1)
    (folder / "train").rename(folder / "photos")
    (folder / "test").rename(folder / "new")
    next(folder.glob("new/red/*")).rename(folder / "new/red/crème & #1.png")
    return folder


@pytest.fixture(scope="module")
def address(root, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    home = tmp_path_factory.mktemp("label-studio")
    settings = PRIVATE | {"LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": str(root)}
    environment = {f"LABEL_STUDIO_{name}": value for name, value in settings.items()}
    environment |= {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONUNBUFFERED": "1"}
    command = [os.environ["LABEL_STUDIO"], "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", str(port)]
    command += ["--data-dir", str(home), "--username", USER, "--password", PASSWORD]
    with (
        (home / "log.txt").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True) as server,
    ):
        try:
            assert any("Starting development server" in line for line in server.stdout), f"See {log.name}"
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture
def page(address, root, monkeypatch):
    """A browser that is logged in, and asks nothing of other hosts. The server would fetch its tips from GitHub."""
    monkeypatch.chdir(root)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(base_url=address)
        page.set_default_timeout(60_000)
        page.route(lambda url: not url.startswith(f"{address}/") or "heidi-tips" in url, lambda route: route.abort())
        page.goto("/user/login/")
        page.fill("#email", USER)
        page.fill("#password", PASSWORD)
        page.get_by_role("button", name="Log in").click()
        page.wait_for_url(lambda url: "login" not in url)
        yield page


def posted(page, path, **content):
    reply = page.request.post(path, **content)
    assert reply.ok, reply.text()
    return reply.json()


def open_task(page, template, printed, choices=()):
    """Makes a project as `label` says, and opens the task of the red image. It returns the project's number."""
    groups = page.request.get("/api/templates/").json()["templates"]
    config = next(entry["config"] for entry in groups if entry["title"] == template)
    config = re.sub(r"(\s*<Choice .*)+", "".join(f'<Choice value="{name}"/>' for name in choices), config)
    config = config.replace("<TextArea ", '<TextArea editable="true" ')
    project = posted(page, "/api/projects/", data={"title": template, "label_config": config})["id"]
    storage = re.search(r"storage for (.*), don't sync", printed)[1]
    posted(page, "/api/storages/localfiles/", data={"project": project, "path": storage, "title": "new"})
    file = {"name": "tasks.json", "mimeType": "application/json", "buffer": Path("tasks.json").read_bytes()}
    imported = posted(page, f"/api/projects/{project}/import", multipart={"file": file})
    assert (imported["task_count"], imported["prediction_count"]) == (3, 3)
    tasks = page.request.get(f"/api/tasks/?project={project}").json()["tasks"]
    task = next(task["id"] for task in tasks if "red" in task["data"]["image"])
    page.goto(f"/projects/{project}/data?task={task}")
    page.wait_for_function("document.querySelector('.lsf-object img')?.naturalWidth > 0")
    return project


def submit_and_export(page, project, name):
    with page.expect_response(lambda reply: "/annotations" in reply.url and reply.request.method == "POST"):
        page.get_by_role("button", name="Submit").first.click()
    Path(name).write_bytes(page.request.get(f"/api/projects/{project}/export?exportType=JSON").body())


def label_of_the_red_image():
    with open("labels.csv", newline="", encoding="utf-8-sig") as table:
        return next(row["label"] for row in csv.DictReader(table) if "red" in row["image"])


def test_a_corrected_label_comes_back(cli, page):
    command = ["label", "new", "--data", "photos", *FAKES, "models=[]"]
    printed = cli(*command, "--label-studio", "tasks.json").out
    project = open_task(page, "Image Classification", printed, ["red", "green", "blue"])
    expect(page.locator("input[name=red]")).to_be_checked()
    page.locator("input[name=blue]").click()
    submit_and_export(page, project, "labels.json")
    cli(*command, "--data", "labels.json")
    assert label_of_the_red_image() == "blue"


def test_a_corrected_caption_comes_back(cli, page):
    command = ["label", "new", "--data", "{path: photos, task: open}", "--model", json.dumps(MODEL), *FAKES]
    command += ["--method", "rices", "--question", "What does it show?"]
    project = open_task(page, "Image Captioning", cli(*command, "--label-studio", "tasks.json").out)
    page.get_by_role("button", name="Edit Region").click()
    page.locator("textarea:focus, input:focus").fill('A "red" square, très net')
    page.keyboard.press("Shift+Enter")
    submit_and_export(page, project, "captions.json")
    cli(*command, "--data", "captions.json")
    assert label_of_the_red_image() == 'A "red" square, très net'
