"""Extends Ansible's file loader with size limits, vault passwords, and numbers that keep their spelling."""

import json
import re
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

import yaml
from ansible import constants
from ansible._internal._yaml._loader import AnsibleLoader
from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.vault import PromptVaultSecret, VaultSecretsContext, get_file_vault_secret, is_encrypted
from ansible.template import trust_as_template

from bootstrap.errors import Problem, Refused
from bootstrap.inventory import limits
from bootstrap.inventory.coerce import Numeral, keep_spelling
from bootstrap.model import InventoryOptions

VAULT_ADVICE = "Give its password with --ask-vault-pass, --vault-password-file or --vault-id."


class _YamlLoader(AnsibleLoader):  # type: ignore[misc]
    def construct_yaml_float(self, node: yaml.ScalarNode) -> Any:
        return keep_spelling(node.value, super().construct_yaml_float(node))

    def construct_yaml_int(self, node: yaml.ScalarNode) -> Any:
        return keep_spelling(node.value, super().construct_yaml_int(node))

    def construct_yaml_timestamp(self, node: yaml.ScalarNode) -> Any:
        return node.value


class Files(DataLoader):  # type: ignore[misc]
    """Reads inventory files. Every failure raises `Refused`, which names the file but quotes none of its content."""

    def __init__(self) -> None:
        super().__init__()
        # Every word in the vault-encrypted files read so far. A variable whose name is in this set may be defined in
        # such a file, so its value is treated as a secret.
        self.vaulted_words: set[str] = set()

    def read(self, path: Path | str) -> str:
        try:
            with Path(path).open("rb") as file:
                data = file.read(limits.MAX_FILE_BYTES + 1)
        except OSError as error:
            raise Refused(Problem(f"Cannot read {path}: {error.strerror}.", "Check the path.")) from None
        if len(data) > limits.MAX_FILE_BYTES:
            found = f"{path} is larger than the limit of {limits.MAX_FILE_BYTES // 2**20} MiB."
            raise Refused(Problem(found, "Shorten it with host ranges and group variables."))
        try:
            if is_encrypted(vaulted := data.removeprefix(BOM_UTF8)):
                data = self._vault.decrypt(vaulted)
                self.vaulted_words.update(re.findall(r"\w+", data.decode(errors="replace")))
            return data.decode("utf-8-sig")
        except AnsibleError:
            raise Refused(Problem(f"{path} is vaulted and could not be decrypted.", VAULT_ADVICE)) from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise Refused(Problem(f"{path}, line {line}: not UTF-8 text.", "Save it as UTF-8.")) from None

    def parse(self, text: str, source: Path | str) -> Any:
        """Parses the text as YAML or JSON."""
        try:
            limits.check_yaml(text)
            if _is_json(text):
                loaded = self.load(trust_as_template(text), file_name=str(Path(source).absolute()))
                return with_spellings(loaded, json.loads(text, parse_float=_numeral))
            return yaml.load(trust_as_template(text), Loader=_YamlLoader)
        except limits.OverLimit as error:
            raise Refused(Problem(f"{source}: {error}.", "Simplify it.")) from None
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            # Remove the quoted text from the parser's error message. The parser quotes YAML tags and aliases, and it
            # takes an unquoted password that starts with ! or * for one of those.
            cause = re.sub(r""" ['"].{4,}['"]""", "", error.problem or "")
            advice = "Indent with spaces, and quote values that start with a symbol or hold ': '."
            if "\N{NO-BREAK SPACE}" in text or text.startswith("```"):
                advice = "It seems pasted from a page: remove any ``` lines and no-break spaces."
            raise Refused(Problem(f"{source}{line}: not valid YAML ({cause}).", advice)) from None
        except (yaml.YAMLError, AnsibleError, ValueError):
            found = f"{source}: not valid YAML (a character or value cannot be read)."
            raise Refused(Problem(found, "Save it as plain UTF-8 text.")) from None

    def variables(self, path: Path | str) -> dict[str, Any]:
        data = self.parse(self.read(path), path)
        if data is not None and not isinstance(data, dict):
            raise Refused(Problem(f"{path} holds no variables.", "Write one `name: value` on each line."))
        return data or {}

    def unlock(self, options: InventoryOptions) -> None:
        """Loads the vault passwords in the same way as `ansible.cli`.

        That module cannot be imported, because it exits the process under the C locale or with a non-blocking pipe.
        """
        sources = [*constants.DEFAULT_VAULT_IDENTITY_LIST, *options.vault_ids]
        files = [*options.vault_password_files, constants.DEFAULT_VAULT_PASSWORD_FILE]
        sources += [f"@{file}" for file in files if file]
        if options.ask_vault_password or constants.DEFAULT_ASK_VAULT_PASS:
            sources.append("prompt")
        secrets: list[tuple[str, Any]] = []
        failures = []
        for entry in sources:
            label, source = entry.split("@", 1) if "@" in entry else ("", entry)
            label = label or constants.DEFAULT_VAULT_IDENTITY
            try:
                secrets.append((label, self.password(source, label)))
            except Refused as error:
                failures += error.problems
            self.set_vault_secrets(secrets)
        if failures and not secrets:
            raise Refused(*failures)
        # Ansible decrypts inline `!vault` values with this context, which can be initialized only once per process.
        if context := VaultSecretsContext.current(optional=True):
            context.secrets = secrets
        else:
            VaultSecretsContext.initialize(VaultSecretsContext(secrets))

    def password(self, source: str, label: str | None = None) -> Any:
        """Reads a password from a prompt, a file or a script."""
        try:
            if source == "prompt":
                secret = PromptVaultSecret(vault_id=label)
            else:
                secret = get_file_vault_secret(filename=source, vault_id=label, loader=self)
            secret.load()
        except (AnsibleError, OSError):
            advice = "Name a file that holds the password, or an executable that prints it."
            raise Refused(Problem(f"No password could be read from {source}.", advice)) from None
        return secret


def _numeral(digits: str) -> Any:
    return keep_spelling(digits, float(digits))


def with_spellings(loaded: Any, spelt: Any) -> Any:
    """Returns `loaded` with each number replaced by the matching `Numeral`, if `spelt` has one.

    Both come from the same text. Only Ansible's parser (`loaded`) understands vaulted values, and only the second parse
    (`spelt`) keeps the digits of a number such as 1.30.
    """
    if isinstance(loaded, dict):
        return {key: with_spellings(item, spelt.get(key, item)) for key, item in loaded.items()}
    if isinstance(loaded, list):
        return [with_spellings(*pair) for pair in zip(loaded, spelt, strict=True)]
    return spelt if isinstance(spelt, Numeral) else loaded


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
