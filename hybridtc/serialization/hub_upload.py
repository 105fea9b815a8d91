"""Upload of a saved model to the Hugging Face Hub."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from hybridtc.errors import HybridtcError, format_values, summarize_error
from hybridtc.inference.plan import PLAN_FILE
from hybridtc.serialization.model_files import MODEL_CARD_FILE, MODEL_LAYOUT, REMOTE_CODE_FILE
from hybridtc.utils.console import logger

_MODEL_CARD_MARKER = b"A hybridtc model with"  # in every generated card, including those of version 0.1.0
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".onnx", ".h5", ".gguf", ".pt")


@dataclass
class HubTarget:
    """The Hub repository that a model is uploaded to.

    Attributes:
        repository: The repository id, as `OWNER/NAME`.
        private: Whether the repository must be private. A model's vocabulary contains words from the training texts.
        token: The access token. The default is the one that `hf auth login` saved.
        revision: The branch, which is created if it does not exist.
    """

    repository: str
    private: bool = True
    token: str | None = None
    revision: str | None = None

    def __post_init__(self) -> None:
        try:
            validate_repo_id(self.repository)
        except HFValidationError as error:
            raise HybridtcError(f"{self.repository!r} is not a valid Hub repository id: use OWNER/NAME.") from error

    def validate(self) -> None:
        """Run the repository checks of `push` before training. If the Hub is unreachable, only log a warning.

        Raises:
            HybridtcError: If the repository contains another library's model, or is public and `private` is true.
        """
        api = HfApi(token=self.token)
        try:
            with suppress(RepositoryNotFoundError):
                repo_id = self.repository if "/" in self.repository else api.get_full_repo_name(self.repository)
                self._validate_repository(api, repo_id)
        except HybridtcError:
            raise
        except Exception as error:  # huggingface_hub and its HTTP client have no common base exception
            logger.warning(
                "%s could not be checked (%s), so the push may fail.", self.repository, summarize_error(error)
            )

    def push(self, directory: Path, is_temporary: bool = False) -> str:
        """Upload the model files in one commit. A `README.md` that hybridtc did not generate is not replaced.

        Args:
            directory: The directory of a saved model.
            is_temporary: Whether `directory` will be deleted, so that the retry instructions must not refer to it.

        Returns:
            The URL of the repository.

        Raises:
            HybridtcError: If the repository fails the checks of `validate`, or the upload fails.
        """
        api = HfApi(token=self.token)
        try:
            repo_url = api.create_repo(self.repository, private=self.private, exist_ok=True)
            repo_id = repo_url.repo_id
            if self.revision not in (None, "main"):
                api.create_branch(repo_id, branch=self.revision, exist_ok=True)
            remote_files = self._validate_repository(api, repo_id, self.revision)
            upload_files = MODEL_LAYOUT.files
            if MODEL_CARD_FILE in remote_files and not self._has_generated_card(api, repo_id):
                logger.warning("The README.md of %s is not a hybridtc model card, so it is not replaced.", repo_id)
                upload_files -= {MODEL_CARD_FILE}
            api.upload_folder(
                repo_id=repo_id,
                folder_path=directory,
                allow_patterns=sorted(upload_files),
                delete_patterns=PLAN_FILE,  # unless the upload replaces it
                commit_message="Upload model",
                revision=self.revision,
            )
        except HybridtcError:
            raise
        except Exception as error:  # huggingface_hub and its HTTP client have no common base exception
            if is_temporary:
                fix = "then call push_to_hub again"
            else:
                fix = f"the model is saved in {directory}, so run `{self._format_retry_command(directory)}`"
            raise HybridtcError(
                f"The push to {self.repository} failed ({summarize_error(error)}). "
                f"Check the connection and `hf auth login`; {fix}."
            ) from error
        return str(repo_url)

    def _validate_repository(self, api: HfApi, repo_id: str, revision: str | None = None) -> set[str]:
        """Check the repository's visibility and contents, and return its file names."""
        model_info = api.model_info(repo_id, revision=revision)
        if self.private and not model_info.private:
            raise HybridtcError(
                f"{repo_id} exists and is public, and the model's vocabulary contains words from the training texts",
                fix="choose another repository, or pass private=False",
                cli_fix="choose another repository, or add --public",
            )
        remote_files = {sibling.rfilename for sibling in model_info.siblings or []}
        model_files = [
            name
            for name in sorted(remote_files - {MODEL_CARD_FILE})
            if name in MODEL_LAYOUT.files or name.endswith(_WEIGHT_SUFFIXES)
        ]
        if model_files and REMOTE_CODE_FILE not in remote_files:
            raise HybridtcError(
                f"{repo_id} contains another model ({format_values(model_files, 3)}): choose another repository."
            )
        return remote_files

    def _has_generated_card(self, api: HfApi, repo_id: str) -> bool:
        card_path = Path(api.hf_hub_download(repo_id, MODEL_CARD_FILE, revision=self.revision))
        return _MODEL_CARD_MARKER in card_path.read_bytes()

    def _format_retry_command(self, directory: Path) -> str:
        """Return a shell command that repeats the push. `hf upload` would skip `_validate_repository`."""
        code = (
            "import sys, hybridtc; hybridtc.TextClassifier.from_pretrained(sys.argv[1])"
            f".push_to_hub(sys.argv[2], private={self.private!r}, revision={self.revision!r})"
        )
        return shlex.join(["python", "-c", code, str(directory), self.repository])
