"""Latent semantic analysis of a text column: TF-IDF of n-grams, then a truncated SVD."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
lazy from scipy import sparse
lazy from sklearn.feature_extraction import FeatureHasher
lazy from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
lazy from sklearn.utils.extmath import randomized_svd

from knn_lab.utils.cache import ThreadSafeCache

# Saved models depend on the tokenization and on HASH_SIZE.
HASH_SIZE = 2**21  # for words, and again for characters
MAX_CHARACTERS = 20_000  # of one text; the rest is ignored
MAX_TERMS = 16_000
MIN_COMPONENTS, MAX_COMPONENTS, ROWS_PER_COMPONENT = 32, 256, 8
MAX_CACHED_ROWS = 50_000
# Thai, Lao, Japanese and Chinese have no spaces between words, so each character is a token.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_TOKEN_PATTERN = re.compile(rf"[^\W{_UNSPACED}]+|\S")
_loaded_encoders: WeakValueDictionary[bytes, TextEncoder] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class TextEncoder:
    """Maps texts to dense vectors.

    Parameters
    ----------
    terms : ndarray of shape (n_terms,)
        The ascending hashes of the vocabulary. Hashes from `HASH_SIZE` on are character n-grams.
    idf : ndarray of shape (n_terms,)
        The inverse document frequencies.
    components : ndarray of shape (n_terms, n_components), dtype float32
        The right singular vectors of the training texts' TF-IDF matrix.

    Examples
    --------
    >>> encoder = TextEncoder.fit(np.array(["nurse", "head nurse", "data analyst", "analyst"]))
    >>> nurses, nurse, analyst = encoder.encode(np.array(["Nurses", "nurse", "analyst"]))
    >>> bool(nurses @ nurse > nurses @ analyst)
    True
    """

    terms: np.ndarray
    idf: np.ndarray
    components: np.ndarray
    # Every trial of a fold encodes the same training and validation texts.
    _cache: ThreadSafeCache = field(default_factory=lambda: ThreadSafeCache(3), repr=False)

    @classmethod
    def fit(cls, texts: np.ndarray, seed: int = 0) -> TextEncoder:
        """Learn the vocabulary, its weights and the SVD from the training texts."""
        counts = _count_terms(texts)
        terms, frequencies = np.unique(counts.indices, return_counts=True)
        order = np.argsort(-frequencies, kind="stable")[:MAX_TERMS]
        terms = np.sort(terms[order[frequencies[order] > 1]]).astype(np.int64)
        if not len(terms):
            return cls(terms, np.empty(0), np.empty((0, 0), np.float32))
        idf = TfidfTransformer().fit(_select_terms(counts, terms)).idf_
        matrix = _compute_tfidf(counts, terms, idf)
        size = int(np.clip(len(texts) // ROWS_PER_COMPONENT, MIN_COMPONENTS, MAX_COMPONENTS))
        _, values, vectors = randomized_svd(matrix, size, n_iter=2, random_state=seed)
        # Rounding to float16 halves the saved model.
        components = vectors[values > 1e-3 * values[0]].T.astype(np.float16)
        return cls(terms, idf, np.ascontiguousarray(components, np.float32))

    def encode(self, texts: np.ndarray) -> np.ndarray:
        """Return float32 of shape (n_rows, n_components). An empty text gives zeros."""

        def compute_vectors() -> np.ndarray:
            return _compute_tfidf(_count_terms(texts), self.terms, self.idf) @ self.components

        if not len(texts) or not len(self.terms):
            return np.zeros((len(texts), self.components.shape[1]), np.float32)
        if len(texts) > MAX_CACHED_ROWS:
            starts = range(MAX_CACHED_ROWS, len(texts), MAX_CACHED_ROWS)
            return np.vstack([self.encode(chunk) for chunk in np.split(texts, starts)])
        return self._cache.get(tuple(texts), compute_vectors)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that `from_arrays` takes."""
        components = self.components.astype(np.float16)
        return {"terms": self.terms, "idf": self.idf, "components": components}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> TextEncoder:
        """Load an encoder. The members of an ensemble get the same object, and share its cache."""
        terms, idf, components = (arrays[name] for name in ("terms", "idf", "components"))
        if components.ndim != 2 or not terms.shape == idf.shape == components.shape[:1]:
            raise ValueError(
                f"Inconsistent text encoder shapes: terms={terms.shape}, idf={idf.shape}, "
                f"components={components.shape}."
            )
        key = hashlib.sha256(terms.tobytes() + idf.tobytes() + components.tobytes()).digest()
        return _loaded_encoders.setdefault(key, cls(terms, idf, components.astype(np.float32)))


@cache
def _get_hashers() -> tuple[Any, Any]:
    options = {"n_features": HASH_SIZE, "alternate_sign": False, "dtype": np.float32}
    return (
        FeatureHasher(input_type="string", **options),
        HashingVectorizer(analyzer="char_wb", ngram_range=(3, 4), norm=None, **options),
    )


def _count_terms(texts: np.ndarray) -> Any:
    """Return CSR counts by hash: word unigrams and bigrams, then character 3- and 4-grams."""
    word_hasher, character_hasher = _get_hashers()
    documents = [
        _TOKEN_PATTERN.findall(unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).casefold())
        for text in texts
    ]
    words = word_hasher.transform(
        [*tokens, *map(" ".join, pairwise(tokens))] for tokens in documents
    )
    # Character n-grams stay within a token, so each distinct token is analyzed only once.
    token_indices = {"": 0}
    indices = [
        token_indices.setdefault(token, len(token_indices))
        for tokens in documents
        for token in tokens
    ]
    occurrences = sparse.csr_array(
        (np.ones(len(indices), np.float32), indices, np.cumsum([0, *map(len, documents)])),
        shape=(len(texts), len(token_indices)),
    )
    token_counts = character_hasher.transform(token_indices)
    # A sparse product allocates for every column, so it runs on the hashes that occur.
    hashes = np.unique(token_counts.indices)
    characters = occurrences @ _select_terms(token_counts, hashes)
    characters.sort_indices()
    characters = sparse.csr_array(
        (characters.data, hashes[characters.indices], characters.indptr), shape=words.shape
    )
    return sparse.hstack([sparse.csr_array(words), characters], format="csr")


def _select_terms(counts: Any, terms: np.ndarray) -> Any:
    """Return `counts[:, terms]`, in time independent of the number of columns."""
    positions = np.minimum(terms.searchsorted(counts.indices), len(terms) - 1)
    is_selected = terms[positions] == counts.indices
    offsets = np.append(0, np.cumsum(is_selected))[counts.indptr]
    return sparse.csr_array(
        (counts.data[is_selected], positions[is_selected], offsets),
        shape=(counts.shape[0], len(terms)),
    )


def _compute_tfidf(counts: Any, terms: np.ndarray, idf: np.ndarray) -> Any:
    """Return sublinear TF-IDF. The words and the characters of a row each have unit norm."""
    matrix = _select_terms(counts, terms)
    values = (1 + np.log(matrix.data, dtype=np.float64)) * idf[matrix.indices]
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    groups = 2 * rows + (terms[matrix.indices] >= HASH_SIZE)
    matrix.data = (values / np.sqrt(np.bincount(groups, values**2))[groups]).astype(np.float32)
    return matrix
