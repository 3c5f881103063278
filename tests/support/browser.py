"""Pages as headless Chromium shows them."""

import subprocess
import tempfile


def shown(url, screenshot=None):
    """The document after any scripts have run. `screenshot` is the path of a PNG to write."""
    with tempfile.TemporaryDirectory() as profile:
        command = [
            "chromium-headless-shell",
            "--no-sandbox",
            "--disable-gpu",
            f"--user-data-dir={profile}",
            "--dump-dom",
        ]
        if screenshot:
            command += [f"--screenshot={screenshot}", "--window-size=1200,1500"]
        return subprocess.run([*command, url], capture_output=True, text=True, check=True, timeout=300).stdout
