"""Skills on disk: sound ones, and ones as people really save them."""

# Each says the same. NAME stands for the folder's name.
AS_SAVED = {
    "bom": "\ufeff---\nname: NAME\ndescription: Handles the NAME reports\n---\nBODY\n",
    "crlf": "---\r\nname: NAME\r\ndescription: Handles the NAME reports\r\n---\r\nBODY\r\n",
    "colon": "---\nname: NAME\ndescription: Use when: Handles the NAME reports\n---\nBODY\n",
    "hash": "---\nname: NAME\ndescription: Since #12 Handles the NAME reports\n---\nBODY\n",
    "folded": "---\nname: NAME\ndescription: >\n  Handles the\n  NAME reports\n---\nBODY\n",
    "bracketed": "---\nname: NAME\ndescription: [Handles the NAME reports]\n---\nBODY\n",
    "dashes": "---\nname: NAME\ndescription: One --- Handles the NAME reports\n---\nBODY\n",
    "rules": "---\nname: NAME\ndescription: Handles the NAME reports\n---\nA\n\n---\n\nBODY\n\n---\n",
    "wide": f"---\nname: NAME\ndescription: Handles the NAME reports {'認' * 400}\n---\nBODY\n",
    "long": f"---\nname: NAME\ndescription: Handles the NAME reports{' more' * 220}\n---\nBODY\n",
    "tools": "---\nname: NAME\ndescription: Handles the NAME reports\nallowed-tools: [Read, LS]\n---\nBODY\n",
    "hint": "---\nname: NAME\ndescription: Handles the NAME reports\nargument-hint: [a] [b]\n---\nBODY\n",
    "blank": "\n---\nname: NAME\ndescription: Handles the NAME reports\n---\nBODY\n",
    "titled": "# Title\n\n---\nname: NAME\ndescription: Handles the NAME reports\n---\nBODY\n",
    "capitals": "---\nName: NAME\nDescription: Handles the NAME reports\n---\nBODY\n",
    "spaced": "---\nname: The NAME\ndescription: Handles the NAME reports\n---\nBODY\n",
    "flattened": "--- name: NAME description: Handles the NAME reports ---\nBODY\n",
    "nameless": "---\ndescription: Handles the NAME reports\n---\nBODY\n",
    "bare": "Handles the NAME reports\n\nBODY\n",
}
SOUND = "---\nname: NAME\ndescription: Handles the NAME reports\n---\n\nBODY\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_skill(folder, text=SOUND, body=None):
    text = text.replace("NAME", folder.name).replace("BODY", body or f"Body of {folder.name}.")
    return write(folder / "SKILL.md", text).parent


def write_awkward_skills(place, elsewhere):
    """Every form that must load, links among them. Returns the names of their folders."""
    for name, text in AS_SAVED.items():
        write_skill(place / name, text)
    (place / "linked-folder").symlink_to(write_skill(elsewhere / "linked-folder"))
    (place / "linked-file").mkdir()
    (place / "linked-file/SKILL.md").symlink_to(write_skill(elsewhere / "linked-file") / "SKILL.md")
    (write_skill(place / "lower") / "SKILL.md").rename(place / "lower/skill.md")
    write_skill(place / "group/nested")
    return [*AS_SAVED, "linked-folder", "linked-file", "lower", "nested"]
