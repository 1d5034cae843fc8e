"""Runs `netsteady plan -f --fail-on=harm` against the simulated world."""

import asyncio
import contextlib
import dataclasses
import io
import json
from types import SimpleNamespace
from unittest import mock

from netsteady.model.errors import StartupError
from netsteady_cli import local, options
from netsteady_cli.manifests.read import Manifest
from netsteady_cli.plan import command
from tests.world import key_of
from tests.world.account import Sdk
from tests.world.apiserver import Client


async def forecast(estate, applied, deleted):
    """Returns the exit code and the report. Only the command's connections are replaced."""
    settings = dataclasses.replace(estate.settings, dry_run=True)
    base = [estate.manifests[key] for key in map(key_of, applied) if key in estate.manifests]
    edit = command._Edit(_as_files(applied), _as_files(base), [])
    args = SimpleNamespace(
        delete=list(map(str, deleted)), default_namespace="default", output="markdown", fail_on="harm"
    )

    async def given(*_):
        return settings

    def fed_manager(*arguments, real=local.Manager):
        manager = real(*arguments)
        manager.runtime.feed.connect(estate.api)
        return manager

    with (
        mock.patch.multiple(
            local, dry_settings=given, Manager=fed_manager, feed_locally=lambda _: asyncio.sleep(0)
        ),
        mock.patch.object(options, "cluster", lambda *_: contextlib.nullcontext(Client(estate.api))),
        mock.patch("netsteady.aws.session.Sdk", lambda *_: Sdk(estate.world.account)),
        contextlib.redirect_stdout(io.StringIO()) as report,
        contextlib.redirect_stderr(report),
    ):
        try:
            code = await command._plan(estate.service_type, settings, edit, args)
        except* StartupError as refusal:
            code = options.FAILED
            print(refusal.exceptions)
    return code, report.getvalue()


def _as_files(objects):
    return [Manifest("edit.json:1", json.loads(json.dumps(obj))) for obj in objects]
