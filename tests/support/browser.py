"""Running a script against a page in Chromium."""

import html
import json
import os
import re
import subprocess

from support.pages import program

# A frame sets the width, since Chromium's own window cannot be as narrow as a phone.
HOLDER = """<meta charset="utf-8">
<iframe style="width: {width}px; height: 640px; border: 0" src="page.html"></iframe><pre></pre>
<script>onload = async () => {{
  const frame = frames[0], page = frame.document;
  const result = await (async () => {{ {script} }})().catch(String);
  document.querySelector("pre").textContent = JSON.stringify(result);
}}</script>
"""
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--allow-file-access-from-files",  # so that the script can reach into the frame
    "--virtual-time-budget=10000",  # so that it waits for the script
    "--dump-dom",
]


def probe(page, script, width, folder):
    """Return what a script returns. It gets the page's `frame`, and its document as `page`."""
    (folder / "page.html").write_text(page, "utf-8")
    (folder / "probe.html").write_text(HOLDER.format(width=width, script=script), "utf-8")
    root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [program("chromium"), *FLAGS, *root, f"--user-data-dir={folder}/profile"]
    command.append((folder / "probe.html").as_uri())
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.findall(r"<pre>(.*?)</pre>", dom)[0]))
