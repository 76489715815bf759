// What the client needs of Linux or macOS: its arguments, a child process with pipes, and a mapped file.

#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

using Words = std::vector<std::filesystem::path>;

inline Words arguments(int count, char** words) { return Words(words, words + count); }

class Process {
 public:
  explicit Process(const Words& command) {
    std::vector<char*> arguments;
    for (const auto& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
    arguments.push_back(nullptr);
    int requests[2], replies[2];
    if (pipe(requests) || pipe(replies) || (pid_ = fork()) < 0) throw std::runtime_error("cannot start the worker");
    if (pid_ == 0) {
      dup2(requests[0], STDIN_FILENO);
      dup2(replies[1], STDOUT_FILENO);
      for (const int end : {requests[0], requests[1], replies[0], replies[1]}) close(end);
      execvp(arguments[0], arguments.data());
      std::perror(arguments[0]);
      _exit(127);
    }
    std::signal(SIGPIPE, SIG_IGN);  // If the worker dies, a write fails instead of ending this program.
    close(requests[0]);
    close(replies[1]);
    to_ = fdopen(requests[1], "w");
    from_ = fdopen(replies[0], "r");
  }
  Process(const Process&) = delete;
  ~Process() {
    if (to_) finish();
  }

  void write_line(const std::string& line) {
    if (std::fprintf(to_, "%s\n", line.c_str()) < 0 || std::fflush(to_)) throw std::runtime_error("the worker has ended");
  }

  std::string read_line() {
    std::string line;
    for (int letter; (letter = std::fgetc(from_)) != '\n'; line += static_cast<char>(letter))
      if (letter == EOF) throw std::runtime_error("the worker has ended");
    return line;
  }

  // Closing its input tells the worker to finish its jobs and exit. Returns its exit status.
  int finish() {
    std::fclose(to_);
    std::fclose(from_);
    to_ = nullptr;
    int status = 0;
    waitpid(pid_, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
  }

 private:
  pid_t pid_ = -1;
  std::FILE *to_ = nullptr, *from_ = nullptr;
};

// A new file, mapped for writing and deleted with this object.
struct MappedFile {
  MappedFile(const std::filesystem::path& where, std::size_t bytes) : path(where), size(bytes) {
    const int file = open(path.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
    if (file >= 0 && ftruncate(file, static_cast<off_t>(size)) == 0)
      data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (file >= 0) close(file);
    if (data == MAP_FAILED) throw std::runtime_error("cannot map " + path.string());
  }
  MappedFile(const MappedFile&) = delete;
  ~MappedFile() {
    munmap(data, size);
    unlink(path.c_str());
  }

  const std::filesystem::path path;
  const std::size_t size;
  void* data = MAP_FAILED;
};
