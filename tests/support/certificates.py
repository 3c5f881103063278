"""Certificates for servers and clients, from authorities of a test's own."""

import subprocess


class Certificate:
    """An authority, unless it is for `hosts`, such as "DNS:localhost,IP:127.0.0.1"."""

    def __init__(self, path, hosts=None, issuer=None, days=2):
        self.path, self.key = path, path.with_suffix(".key")
        self.root = issuer.root if issuer else self
        extension = f"subjectAltName={hosts}" if hosts else "basicConstraints=critical,CA:TRUE"
        request = ["req", "-new", "-config", "/dev/null", "-subj", f"/CN={path.stem}", "-addext", extension]
        request += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", self.key]
        signer = ["-CA", issuer.path, "-CAkey", issuer.key] if issuer else ["-key", self.key]
        sign = ["x509", "-req", "-copy_extensions", "copy", "-days", str(days), "-out", path, *signer]
        unsigned = subprocess.run(["openssl", *request], capture_output=True, check=True).stdout
        subprocess.run(["openssl", *sign], input=unsigned, capture_output=True, check=True)

    def issue(self, name, hosts=None, **how):
        return Certificate(self.path.with_name(f"{name}.pem"), hosts, self, **how)
