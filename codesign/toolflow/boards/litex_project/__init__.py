"""The project of a LiteX board. A bundle has copies of its files, so none imports codesign."""
