#include "tests/support/server_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "engine/core/status.h"

namespace kernelserve {
namespace {

std::string ReadLine(int fd) {
  std::string line;
  for (char letter = 0; read(fd, &letter, 1) == 1 && letter != '\n';) line.push_back(letter);
  return line;
}

}  // namespace

std::filesystem::path ProgramFolder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "bin";
}

absl::StatusOr<std::unique_ptr<ServerProcess>> ServerProcess::Start(
    const std::vector<std::string>& flags, const std::filesystem::path& programs) {
  std::vector<std::string> command = {programs / "kernelserve", "--listen=127.0.0.1:0",
                                      "--metrics_listen=127.0.0.1:0", "--devices=cpu",
                                      "--allow_fault_injection"};
  command.insert(command.end(), flags.begin(), flags.end());
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);

  std::unique_ptr<ServerProcess> server(new ServerProcess);
  server->log_ = UniqueFd(memfd_create("server-log", MFD_CLOEXEC));
  std::array<int, 2> pipe{};
  if (!server->log_.valid() || fcntl(server->log_.get(), F_SETFL, O_APPEND) != 0 ||
      pipe2(pipe.data(), O_CLOEXEC) != 0) {
    return ErrnoError("opening the server's output");
  }
  const UniqueFd output(pipe[0]);
  const pid_t pid = fork();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // A test that crashes leaves no server behind.
    dup2(pipe[1], STDOUT_FILENO);
    dup2(server->log_.get(), STDERR_FILENO);
    execv(argv[0], argv.data());
    _exit(127);
  }
  close(pipe[1]);
  if (pid < 0) return ErrnoError("fork");
  server->pid_ = pid;

  const std::vector<std::string> words =
      absl::StrSplit(ReadLine(output.get()), absl::ByAnyChar(" ="));
  if (words.size() != 5 || words[0] != "ready" || words[1] != "grpc" || words[3] != "metrics") {
    const int status = server->Stop(SIGTERM);
    return absl::UnavailableError(
        absl::StrCat("no ready line; exit status ", status, "; log:\n", server->Log()));
  }
  server->address_ = words[2];
  server->metrics_address_ = words[4];
  return server;
}

ServerProcess::~ServerProcess() {
  if (pid_ != 0) Stop(SIGKILL);
}

std::string ServerProcess::Log() const {
  std::string text(lseek(log_.get(), 0, SEEK_END), '\0');
  text.resize(std::max<ssize_t>(pread(log_.get(), text.data(), text.size(), 0), 0));
  return text;
}

int ServerProcess::Stop(int signal) {
  if (pid_ == 0) return -1;
  const pid_t pid = std::exchange(pid_, 0);
  kill(pid, signal);
  int status = 0;
  waitpid(pid, &status, 0);
  if (absl::StrContains(Log(), "exiting without waiting")) return -1;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace kernelserve
