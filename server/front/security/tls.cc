#include "server/front/security/tls.h"

#include <openssl/pem.h>

#include <string>

#include "engine/core/status.h"
#include "server/front/security/text_file.h"

// gRPC would report a mistake in any of these files as a failure to listen, so they are read here
// first.
namespace kernelserve {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// The first object of its kind in `pem`, or null.
template <typename T>
Owned<T> Parse(const std::string& pem, T* (*read)(BIO*, T**, pem_password_cb*, void*),
               void (*destroy)(T*)) {
  const Owned<BIO> input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free_all);
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };  // The default prompts.
  return {read(input.get(), nullptr, no_passphrase, nullptr), destroy};
}

absl::StatusOr<std::string> ReadCertificates(absl::string_view flag, const std::string& path) {
  KS_ASSIGN_OR_RETURN(std::string pem, ReadTextFile(flag, path));
  if (Parse(pem, PEM_read_bio_X509, X509_free) != nullptr) return pem;
  return Invalid(path, " (", flag, ") holds no PEM certificate");
}

absl::StatusOr<std::string> ReadKeyOf(const std::string& certificate, const std::string& path) {
  KS_ASSIGN_OR_RETURN(std::string pem, ReadTextFile("--tls_key", path));
  const Owned<EVP_PKEY> key = Parse(pem, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (key == nullptr) return Invalid(path, " (--tls_key) holds no unencrypted PEM private key");
  if (X509_check_private_key(Parse(certificate, PEM_read_bio_X509, X509_free).get(), key.get()) !=
      1) {
    return Invalid(path, " (--tls_key) is not the key of the first certificate in --tls_cert");
  }
  return pem;
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadCredentials(const Security& security) {
  if (security.tls_cert.empty() != security.tls_key.empty()) {
    return Invalid("give both --tls_cert and --tls_key, or neither");
  }
  if (security.tls_cert.empty()) {
    if (security.tls_client_ca.empty()) return grpc::InsecureServerCredentials();
    return Invalid("--tls_client_ca needs --tls_cert and --tls_key");
  }
  grpc::SslServerCredentialsOptions options;
  auto& own = options.pem_key_cert_pairs.emplace_back();
  KS_ASSIGN_OR_RETURN(own.cert_chain, ReadCertificates("--tls_cert", security.tls_cert));
  KS_ASSIGN_OR_RETURN(own.private_key, ReadKeyOf(own.cert_chain, security.tls_key));
  if (!security.tls_client_ca.empty()) {
    KS_ASSIGN_OR_RETURN(options.pem_root_certs,
                        ReadCertificates("--tls_client_ca", security.tls_client_ca));
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  return grpc::SslServerCredentials(options);
}

}  // namespace kernelserve
