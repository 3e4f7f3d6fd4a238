"""Calls a Shoal verifier over mutual TLS. docs/rpc.md shows how to generate the `shoal` package.

client.py HOST:PORT TLS_FOLDER latest EXPECTED_DEVICES
client.py HOST:PORT TLS_FOLDER groth16 ANCHOR PROOF PUBLIC
client.py HOST:PORT TLS_FOLDER epid ANCHOR shoal epid sign --group FILE --ca FILE --key FILE
"""

import queue
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc

from shoal.verifier.v1 import schemes_pb2, schemes_pb2_grpc, verifier_pb2, verifier_pb2_grpc

TIMEOUT_SECONDS = 60


def connect(server: str, tls: Path) -> grpc.Channel:
    ca, key, certificate = ((tls / name).read_bytes() for name in ("ca.pem", "client.key", "client.pem"))
    return grpc.secure_channel(server, grpc.ssl_channel_credentials(ca, key, certificate))


def latest(channel: grpc.Channel, expected: int) -> verifier_pb2.Appraisal:
    request = verifier_pb2.GetRoundRequest(demands=verifier_pb2.Demands(devices=expected))
    result: verifier_pb2.RoundResult = verifier_pb2_grpc.VerifierStub(channel).GetRound(request, TIMEOUT_SECONDS)
    return result.appraisal


def verify_groth16(channel: grpc.Channel, anchor: str, proof: Path, public: Path) -> schemes_pb2.Finding:
    evidence = schemes_pb2.Groth16Evidence(proof=proof.read_bytes(), public=public.read_bytes())
    request = schemes_pb2.VerifyRequest(item=schemes_pb2.Item(anchor=anchor, groth16=evidence))
    finding: schemes_pb2.Finding = schemes_pb2_grpc.SchemesStub(channel).Verify(request, TIMEOUT_SECONDS)
    return finding


def answer_challenge(channel: grpc.Channel, anchor: str, signer: list[str]) -> schemes_pb2.Finding:
    answers: queue.Queue[schemes_pb2.VerifyRequest | None] = queue.Queue()
    steps = schemes_pb2_grpc.SchemesStub(channel).VerifyFresh(iter(answers.get, None), TIMEOUT_SECONDS)
    try:
        message = next(steps).challenge.nonce + b"a report"
        evidence = schemes_pb2.EpidEvidence(message=message, signature=sign(signer, message))
        answers.put(schemes_pb2.VerifyRequest(item=schemes_pb2.Item(anchor=anchor, epid=evidence)))
    finally:
        answers.put(None)
    finding: schemes_pb2.Finding = next(steps).finding
    return finding


def sign(signer: list[str], message: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, signature = Path(folder, "message"), Path(folder, "signature")
        source.write_bytes(message)
        subprocess.run([*signer, "--message", source, "--out", signature], check=True, stdout=subprocess.DEVNULL)
        return signature.read_bytes()


def main(arguments: list[str]) -> int:
    answer: verifier_pb2.Appraisal | schemes_pb2.Finding
    match arguments:
        case [server, tls, "latest", expected]:
            answer = latest(connect(server, Path(tls)), int(expected))
        case [server, tls, "groth16", anchor, proof, public]:
            answer = verify_groth16(connect(server, Path(tls)), anchor, Path(proof), Path(public))
        case [server, tls, "epid", anchor, *signer] if signer:
            answer = answer_challenge(connect(server, Path(tls)), anchor, signer)
        case _:
            print(__doc__, file=sys.stderr)
            return 2
    fresh = " (fresh)" if isinstance(answer, schemes_pb2.Finding) and answer.fresh else ""
    print(f"{verifier_pb2.Verdict.Name(answer.verdict)}: {answer.reason}{fresh}")
    return 0 if answer.verdict == verifier_pb2.VERDICT_VALID else 1


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except grpc.RpcError as error:
        print(f"{error.code().name}: {error.details()}", file=sys.stderr)
        sys.exit(2)
