"""``python -m growthmix`` is the command line."""

from growthmix.cli import main

if __name__ == "__main__":
    main()
