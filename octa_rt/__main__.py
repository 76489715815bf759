import sys

from octa_rt.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
