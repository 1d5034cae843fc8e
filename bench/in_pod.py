"""Runs `netsteady` as a pod does, with the service account's files in $SERVICE_ACCOUNT."""

import os
import sys
from pathlib import Path

from netsteady.kube import credentials
from netsteady_cli.main import main

credentials.SERVICE_ACCOUNT = Path(os.environ["SERVICE_ACCOUNT"])
sys.exit(main())
