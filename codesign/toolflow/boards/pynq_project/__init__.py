"""The project of a PYNQ board. A bundle has copies of its files, so none imports codesign."""
