import sys

from metaprompter_jax.cli.main import main

sys.exit(main())
