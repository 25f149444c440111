import sys

from mrc.perf import main

sys.exit(main())
