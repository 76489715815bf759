// What the client needs of Windows: its arguments, a child process with pipes, and a mapped file.

#pragma once

#include <windows.h>

#include <shellapi.h>

#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

using Words = std::vector<std::filesystem::path>;

// Those of `main` have lost the letters that the computer's code page lacks.
inline Words arguments(int count, char**) {
  wchar_t** wide = CommandLineToArgvW(GetCommandLineW(), &count);
  const Words words(wide, wide + count);
  LocalFree(wide);
  return words;
}

class Process {
 public:
  explicit Process(const Words& command) {
    std::wstring line;
    for (const auto& word : command) line += quoted(word.native()) + L' ';
    STARTUPINFOW start{};
    start.cb = sizeof start;
    start.dwFlags = STARTF_USESTDHANDLES;
    start.hStdError = GetStdHandle(STD_ERROR_HANDLE);
    PROCESS_INFORMATION child;
    // The worker inherits only its own ends of the pipes. With ours, it would never see its input end.
    const bool started =
        CreatePipe(&start.hStdInput, &to_, nullptr, 0) && CreatePipe(&from_, &start.hStdOutput, nullptr, 0) &&
        SetHandleInformation(start.hStdInput, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) &&
        SetHandleInformation(start.hStdOutput, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) &&
        CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &start, &child);
    if (!started) throw std::runtime_error("cannot start the worker");
    for (HANDLE handle : {start.hStdInput, start.hStdOutput, child.hThread}) CloseHandle(handle);
    process_ = child.hProcess;
  }
  Process(const Process&) = delete;
  ~Process() {
    if (to_) finish();
  }

  void write_line(const std::string& line) {
    DWORD written;
    if (!WriteFile(to_, (line + '\n').data(), static_cast<DWORD>(line.size() + 1), &written, nullptr))
      throw std::runtime_error("the worker has ended");
  }

  std::string read_line() {
    while (unread_.find('\n') == std::string::npos) {
      char bytes[4096];
      DWORD count;
      if (!ReadFile(from_, bytes, sizeof bytes, &count, nullptr)) throw std::runtime_error("the worker has ended");
      unread_.append(bytes, count);
    }
    const std::string line = unread_.substr(0, unread_.find('\n'));
    unread_.erase(0, line.size() + 1);
    return line;
  }

  // Closing its input tells the worker to finish its jobs and exit. Returns its exit status.
  int finish() {
    CloseHandle(to_);
    CloseHandle(from_);
    to_ = nullptr;
    DWORD status = 1;
    WaitForSingleObject(process_, INFINITE);
    GetExitCodeProcess(process_, &status);
    CloseHandle(process_);
    return static_cast<int>(status);
  }

 private:
  // Backslashes count double only before a quote.
  static std::wstring quoted(const std::wstring& word) {
    std::wstring text = L"\"";
    std::size_t backslashes = 0;
    for (const wchar_t letter : word) {
      if (letter == L'"') text.append(backslashes + 1, L'\\');
      backslashes = letter == L'\\' ? backslashes + 1 : 0;
      text += letter;
    }
    return text.append(backslashes, L'\\') + L'"';
  }

  HANDLE process_ = nullptr, to_ = nullptr, from_ = nullptr;
  std::string unread_;
};

// A new file, mapped for writing and deleted with this object. Windows keeps a temporary file in memory if it can.
struct MappedFile {
  MappedFile(const std::filesystem::path& where, std::uint64_t bytes) : path(where) {
    // Not FILE_FLAG_DELETE_ON_CLOSE, with which the worker could not open it.
    const HANDLE file = CreateFileW(path.c_str(), GENERIC_READ | GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_WRITE,
                                    nullptr, CREATE_NEW, FILE_ATTRIBUTE_TEMPORARY, nullptr);
    if (file != INVALID_HANDLE_VALUE) {
      const DWORD high = static_cast<DWORD>(bytes >> 32), low = static_cast<DWORD>(bytes);
      if (const HANDLE mapping = CreateFileMappingW(file, nullptr, PAGE_READWRITE, high, low, nullptr)) {
        data = MapViewOfFile(mapping, FILE_MAP_WRITE, 0, 0, 0);
        CloseHandle(mapping);
      }
      CloseHandle(file);
    }
    if (!data) throw std::runtime_error("cannot map " + path.string());
  }
  MappedFile(const MappedFile&) = delete;
  ~MappedFile() {
    UnmapViewOfFile(data);
    DeleteFileW(path.c_str());
  }

  const std::filesystem::path path;
  void* data = nullptr;
};
