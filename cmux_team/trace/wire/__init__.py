"""The formats of the model APIs: one module for each API, and the shapes that they are all read into."""
