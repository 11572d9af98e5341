// TLS, tokens, and what a server will not do without them.
#include <cstdlib>

#include "tests/client/scratch_folder.h"
#include "tests/end_to_end/served.h"
#include "tests/support/environment.h"

namespace kernelserve {
namespace {

using absl::StatusCode;

class Guarded : public Served {
 protected:
  // Makes NAME.crt and NAME.key, signed by ISSUER.key or else by itself.
  void Certify(const std::string& name, const std::string& issuer = "",
               const std::string& subject = "IP:127.0.0.1") {
    std::string command = "cd '" + folder_.Path("") +
                          "' && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
                          "-nodes -days 1 -subj /CN=" +
                          name + " -keyout " + name + ".key -out " + name + ".crt";
    if (!issuer.empty()) {
      command += " -CA " + issuer + ".crt -CAkey " + issuer +
                 ".key -addext basicConstraints=CA:FALSE -addext subjectAltName=" + subject;
    }
    ASSERT_EQ(std::system((command + " 2>openssl.log").c_str()), 0) << folder_.Read("openssl.log");
  }

  std::string Path(const std::string& name) const { return folder_.Path(name); }
  std::string File(const std::string& name, const std::string& text) const {
    return folder_.Write(name, text);
  }

  std::vector<std::string> TlsFlags(const std::string& subject = "IP:127.0.0.1") {
    Certify("ca");
    Certify("server", "ca", subject);
    return {"--tls_cert=" + Path("server.crt"), "--tls_key=" + Path("server.key")};
  }

  absl::Status TryGemm(const client::Options& options) {
    const auto caller = client::Client::Connect(server().address(), options);
    return caller.ok() ? caller->Run(SmallGemm()).status() : caller.status();
  }

 private:
  ScratchFolder folder_;
};

TEST_F(Guarded, TlsServesOnlyClientsThatTrustItsCertificateAndName) {
  Start(TlsFlags("DNS:kernels.test"),
        {.tls_ca = Path("ca.crt"), .tls_server_name = "kernels.test"});
  EXPECT_EQ(FloatsOf(Must(client().Run(SmallGemm())).outputs().at("out")), kProduct);
  Certify("stranger");
  EXPECT_THAT(TryGemm({}), Fails(StatusCode::kUnavailable));
  EXPECT_THAT(TryGemm({.tls_ca = Path("ca.crt")}), Fails(StatusCode::kUnavailable));
  EXPECT_THAT(TryGemm({.tls_ca = Path("stranger.crt"), .tls_server_name = "kernels.test"}),
              Fails(StatusCode::kUnavailable));
}

TEST_F(Guarded, MutualTlsServesOnlyClientsThatItsAuthoritySigned) {
  std::vector<std::string> flags = TlsFlags();
  flags.push_back("--tls_client_ca=" + Path("ca.crt"));
  Certify("member", "ca");
  Certify("stranger");
  const auto as = [&](const std::string& name) {
    return client::Options{
        .tls_ca = Path("ca.crt"), .tls_cert = Path(name + ".crt"), .tls_key = Path(name + ".key")};
  };
  Start(flags, as("member"));
  Must(client().Run(SmallGemm()));
  EXPECT_THAT(TryGemm(as("stranger")), Fails(StatusCode::kUnavailable));
  EXPECT_THAT(TryGemm({.tls_ca = Path("ca.crt")}), Fails(StatusCode::kUnavailable));
  EXPECT_THAT(client().ResetStats(), Fails(StatusCode::kPermissionDenied, "--admin_token_file"));
}

TEST_F(Guarded, EachCallNeedsATokenAndAdminItsOwn) {
  const std::string tokens =
      File("tokens", "\xEF\xBB\xBF# Two teams\r\nfirst-secret\r\n\r\n second-secret");
  const std::string admin = File("admin", "admin-secret\n");
  Start({"--token_file=" + tokens, "--admin_token_file=" + admin, "--log_every_call"},
        {.token_file = tokens});
  Must(client().Upload(SmallGemm().b()));
  EXPECT_EQ(RawGemm({{"authorization", "bearer second-secret"}}).status, absl::OkStatus());
  for (const char* wrong : {"Bearer first-secre", "Bearer first-secrets", "Bearer", "first-secret",
                            "Basic first-secret", "Bearer # Two teams"}) {
    EXPECT_THAT(RawGemm({{"authorization", wrong}}).status, Fails(StatusCode::kUnauthenticated));
  }
  EXPECT_THAT(TryGemm({}), Fails(StatusCode::kUnauthenticated, "KERNELSERVE_TOKEN_FILE"));
  EXPECT_TRUE(Serving()) << "health needs no token";

  const client::Filter cpu{.backend = "cpu"};
  for (const absl::Status& status :
       {client().GetStats().status(), client().ResetStats(), client().GetBreakers().status(),
        client().ResetBreakers().status(), client().SetBackendEnabled(cpu, false).status(),
        client().InjectFault(cpu, v1::FAULT_FAIL).status()}) {
    EXPECT_THAT(status, Fails(StatusCode::kPermissionDenied, "--admin_token_file"));
  }
  EXPECT_EQ(Must(client().Run(SmallGemm())).backend(), "cpu");
  const client::Client op = Connect({.token_file = admin});
  Must(op.SetBackendEnabled(cpu, false));
  EXPECT_EQ(Must(op.Run(SmallGemm())).backend(), "reference");
  EXPECT_EQ(LogLinesWith("-secre"), 0);
}

TEST_F(Guarded, AnAdminTokenAloneLeavesTheRestOpen) {
  Start({"--admin_token_file=" + File("admin", "admin-secret")});
  Must(client().Run(SmallGemm()));
  EXPECT_THAT(client().ResetStats(), Fails(StatusCode::kPermissionDenied));
}

TEST_F(Guarded, AClientTakesItsDefaultsFromTheEnvironment) {
  const ScopedVariable authority("KERNELSERVE_TLS_CA", Path("ca.crt"));
  const ScopedVariable token("KERNELSERVE_TOKEN_FILE", File("token", "secret"));
  std::vector<std::string> flags = TlsFlags();
  flags.push_back("--token_file=" + Path("token"));
  Start(flags);
  EXPECT_EQ(TryGemm({}), absl::OkStatus());
  EXPECT_THAT(TryGemm({.token_file = File("other", "x")}), Fails(StatusCode::kUnauthenticated));

  for (const char* name : {"KERNELSERVE_TLS_CA", "KERNELSERVE_TOKEN_FILE", "KERNELSERVE_PRIORITY",
                           "KERNELSERVE_RETRIES"}) {
    const ScopedVariable wrong(name, Path("absent"));
    EXPECT_THAT(TryGemm({}), Fails(StatusCode::kInvalidArgument, name));
  }
  EXPECT_THAT(TryGemm({.tls_ca = Path("token")}), Fails(StatusCode::kInvalidArgument, "no PEM"));
  EXPECT_THAT(TryGemm({.tls_key = Path("ca.key")}), Fails(StatusCode::kInvalidArgument, "both"));
}

TEST_F(Guarded, AMistakeInAFileStopsTheServerAndIsNamed) {
  const std::vector<std::string> tls = TlsFlags();
  const std::string token = File("token", "secret");
  const std::vector<std::pair<std::vector<std::string>, std::string>> mistakes = {
      {{tls[0]}, "give both --tls_cert and --tls_key"},
      {{"--tls_client_ca=" + Path("ca.crt")}, "--tls_client_ca needs"},
      {{tls[0], "--tls_key=" + Path("absent")}, "(--tls_key): No such file"},
      {{tls[0], "--tls_key=" + Path("ca.key")}, "is not the key of"},
      {{tls[0], "--tls_key=" + token}, "no unencrypted PEM private key"},
      {{tls[1], "--tls_cert=" + token}, "(--tls_cert) holds no PEM certificate"},
      {{tls[0], tls[1], "--tls_client_ca=" + token}, "(--tls_client_ca) holds no PEM"},
      {{"--token_file=" + Path("")}, "Is a directory"},
      {{"--token_file=" + File("empty", "# none\n")}, "holds no token"},
      {{"--token_file=" + File("spaced", "one\ntwo words")}, "spaced:2 (--token_file)"},
      {{"--token_file=" + token, "--admin_token_file=" + token}, "share a token"},
  };
  for (const auto& [flags, text] : mistakes) {
    EXPECT_THAT(ServerProcess::Start(flags).status(), Fails(StatusCode::kUnavailable, text));
  }
}

// No server here gets as far as binding, since it has no device.
TEST_F(Guarded, ListeningBeyondLoopbackNeedsProtectionOrAFlag) {
  const std::vector<std::string> tls = TlsFlags();
  const std::string token = "--token_file=" + File("token", "secret");
  const auto allowed = [](const std::string& host, std::vector<std::string> flags) {
    flags.insert(flags.end(), {"--listen=" + host + ":0", "--devices=none"});
    const std::string log(ServerProcess::Start(flags).status().message());
    const bool reached_devices = log.find("--devices names") != std::string::npos;
    EXPECT_NE(reached_devices, log.find("or else --allow_insecure") != std::string::npos) << log;
    return reached_devices;
  };
  for (const char* host : {"0.0.0.0", "[::]", "0"}) EXPECT_FALSE(allowed(host, {})) << host;
  for (const char* host : {"127.0.0.2", "localhost", "[::1]"})
    EXPECT_TRUE(allowed(host, {})) << host;
  EXPECT_FALSE(allowed("0.0.0.0", tls));
  EXPECT_FALSE(allowed("0.0.0.0", {token}));
  EXPECT_TRUE(allowed("0.0.0.0", {tls[0], tls[1], token}));
  EXPECT_TRUE(allowed("0.0.0.0", {tls[0], tls[1], "--tls_client_ca=" + Path("ca.crt")}));
  EXPECT_TRUE(allowed("0.0.0.0", {"--allow_insecure"}));
}

}  // namespace
}  // namespace kernelserve
