function lamp_loop(server)
% Runs an experiment from MATLAB or Octave: lamp_loop('http://localhost:8050')
  here = fileparts(mfilename('fullpath'));
  session = [server '/v1/sessions/lamp-matlab/'];

  tiebreak([session 'open_session'], struct('spec', fileread(fullfile(here, 'lamp.toml'))));
  step = tiebreak([session 'suggest'], struct());
  while ~step.done
    reading = struct('design', step.design, ...
                     'responses', struct('current', measure(step.design.voltage)));
    step = tiebreak([session 'observe'], reading);
  end
  fprintf('%s: %s\n', step.reason, step.message);
end

function current = measure(voltage)
% Stands in for the instrument.
  current = 25 * voltage^0.6;
end

function reply = tiebreak(url, request)
% Octave's webwrite cannot send JSON, so this calls curl, which Windows and macOS include.
% The request goes through a file, so that no text of it reaches the shell.
% Without --noproxy, curl would send even a request for localhost to http_proxy.
  file = tempname();
  handle = fopen(file, 'w', 'n', 'UTF-8');
  fprintf(handle, '%s', jsonencode(request));
  fclose(handle);
  [failed, text] = system(sprintf( ...
    'curl -sS --noproxy "*" -H "Content-Type: application/json" --data-binary "@%s" "%s"', ...
    file, url));
  delete(file);
  if failed
    error('Cannot reach %s. Is `tiebreak serve` running?', url);
  end
  reply = jsondecode(text);
  if isfield(reply, 'error')
    error('%s', reply.error.message);
  end
end
