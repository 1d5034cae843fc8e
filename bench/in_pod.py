"""Runs `netsteady` as a pod does, with the service account's files in $SERVICE_ACCOUNT.

It must work on the baseline too, and import nothing that the version under test would not.
"""

import os
import sys
from pathlib import Path

from netsteady_cli.main import main

folder = Path(os.environ["SERVICE_ACCOUNT"])
try:
    from netsteady.kube import login

    login.SERVICE_ACCOUNT = folder
except ImportError:
    from kubernetes.config import incluster_config

    incluster_config.SERVICE_TOKEN_FILENAME = str(folder / "token")
    incluster_config.SERVICE_CERT_FILENAME = str(folder / "ca.crt")
sys.exit(main())
