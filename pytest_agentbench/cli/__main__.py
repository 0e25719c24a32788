import sys

from pytest_agentbench.cli.main import main

sys.exit(main())
