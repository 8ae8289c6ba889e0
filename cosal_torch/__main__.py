import sys

from cosal_torch.cli import main

if __name__ == "__main__":
    sys.exit(main())
