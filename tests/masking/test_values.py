import base64
from itertools import pairwise

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from remit.masking.masker import Masker
from remit.masking.names import may_hold_secrets
from remit.masking.values import find_values

PEM = "-----BEGIN {0}-----\n{1}MC4CAQAwBQYDK2VwBCIEIH9x\nQ2x1c3RlcjQ3{2}\n-----END {0}-----\n"


# The secret values are marked «so».
@pytest.mark.parametrize(
    ("name", "marked"),
    [
        (".env", "export API_KEY=«abc» # ours\r\nPORT=3000\nURL=https://api.example.com/v1\n"),
        (".env", "PASSWORD='«two words»'\nNAME=\"My App\"\nTOKEN=\nSECRET=${OTHER}\n"),
        (".env", "WHATEVER=«9f8a7b6c5d4e»\nREGION=eu-west-1\nBUCKET=s3-assets\nMODEL=gpt-4o-mini"),
        (".env", "# OLD_TOKEN=«letmein»\n# was «ghp_8Zx3Nq6Vb1Md9Hs4Tt»\nTOKEN_TTL=86400\n"),
        (".env", "DB=mysql://root:«p@ss/w»@db:3306/shop\nCACHE=redis://:«sesame»@cache\n"),
        (".env", "DB=postgres://postgres:postgres@localhost/dev\nAPI_KEY=your-key-here\n"),
        (".env", "HOOK=https://hooks.example.com/«services/T0A1B2C3D/xK9mQ2vL8pR4»\n"),
        (".env", "SQL=Server=db;User=sa;Password=«tiger»;\nAPI=https://x.io/?a=1&token=«tiger2»\n"),
        (".env", "KEY_FILE=./certs/dev.pem\nPIN=«4821»\nAUTH_ENABLED=true\nAUTHOR=Ada\n"),
        (".env", 'SECRET="«one\ntwo»"\nPASS=«"unclosed»\n'),
        (".env", 'PYTHONUNBUFFERED=1\nPYTHONDONTWRITEBYTECODE="1"\nDBPASS=«hunter2»\nBYPASS=all\n'),
        (".env", "MAX_TOKENS=4096\nTOKEN_STORAGE=localStorage\nSORT_KEY=createdAt\nTOKENS=«a,b»"),
        (".env", "DB=PostgreSQL\nCHARSET=utf8mb4\nEMBEDDER=all-MiniLM-L6-v2\nTOKEN_LIFETIME=15m"),
        (".env", "AUTH_REDIRECT=http://localhost:3000/back\nAUTH=«http://localhost/?t=tiger»\n"),
        (".env", "TOKEN_STORAGE=«9f8a7b6c5d4e»\nLONGNAMEOFASETTING=«9f8a7b6c5d4e»\n"),
        (".npmrc", "@a:registry=https://r.example.com/\n//r.example.com/:_authToken=«tiger»\n"),
        (".netrc", "machine example.com login me password «tiger»\n"),
        (".pgpass", "localhost:5432:*:me:«tiger»\n"),
        (".git-credentials", "https://me:«tiger»@example.com\n"),
        ("credentials", "[default]\naws_access_key_id = «AKIAIOSFODNN7EXAMPLE»\nregion = us\n"),
        ("credentials.json", '{"web": {"clientSecret": "«tiger»", "project": "shop"}}'),
        ("token.json", '{"a":1,"b":{"refresh_token":"«tiger»"},"n":null,"password":"«lion»"}'),
        ("secrets.yml", "prod:\n  password: «tiger»\n  host: db.example.com\n"),
        ("master.key", "«0f3a9c1e7b5d2f8a6c4e0b9d7f1a3c5e»\n"),
        ("id_ed25519", PEM.format("OPENSSH PRIVATE KEY", "«", "»")),
        ("chain.pem", PEM.format("CERTIFICATE", "", "")),
        ("store.p12", "«0\0binary»"),
    ],
)
def test_secret_values_are_found_and_harmless_ones_kept(name, marked):
    data = found = marked.replace("«", "").replace("»", "").encode()
    for start, end in reversed(find_values(name, data)):
        found = found[:start] + "«".encode() + found[start:end] + "»".encode() + found[end:]
    assert found.decode() == marked


@pytest.mark.parametrize(
    "piece", [b"a=", b'a="', b"://a:", b"A", b"-----BEGIN PRIVATE KEY-----", b" "]
)
@pytest.mark.timeout(20)
def test_no_input_takes_quadratic_time(piece):
    data = b"x=" + piece * (200_000 // len(piece))
    assert all(0 <= start < end <= len(data) for start, end in find_values(".env", data))


def test_names():
    secret = [".env", "a/b/.ENV.local", "prod.env", "id_rsa", "x/.docker/config.json", "a.pem"]
    assert all(map(may_hold_secrets, secret))
    plain = ["env.py", "id_rsa.pub", "id_editor.py", "config.json", "node_modules/a/key.pem"]
    assert not any(map(may_hold_secrets, plain))
    assert may_hold_secrets("auth.json") and may_hold_secrets("scripts/token.json")
    assert not any(map(may_hold_secrets, ["dist/locales/en/auth.json", "out/Token.sol/Token.json"]))


@seed(1)
@settings(max_examples=50, deadline=None, database=None)
@given(st.lists(st.integers(0, 80)), st.binary(max_size=3))
def test_a_value_is_masked_however_it_is_cut_or_encoded(cuts, before):
    masker, value = Masker(lambda value: "0" * 32), b"sk-4f9Qz7Lm2Xv8"
    masker.add([(b"", value)])
    data = b"a " + value + b" " + base64.b64encode(before + value + b"\n") + b" sk-4f"
    stream, edges = masker.stream(), [0, *sorted(cuts), len(data)]
    pieces = [stream.feed(data[start:end]) for start, end in pairwise(edges)]
    assert b"".join(pieces) + stream.flush() == masker.mask(data)
    assert masker.mask(data).count(b"remit-secret-") == 2
